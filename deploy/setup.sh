#!/bin/sh
# Makes the sample's bucket, store, tenant and namespace. It runs at every `up`, and leaves alone what exists.
set -eu

bucket() {
	curl --fail --silent --show-error --max-time 30 --output /dev/null \
		--aws-sigv4 aws:amz:us-east-1:s3 --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
		--header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$@" "$S3_ENDPOINT/archive"
}

# ensure KIND NAME [ARGUMENT...]
ensure() {
	terrace "$1" get "$2" >/dev/null 2>&1 && return
	kind=$1
	shift
	terrace "$kind" create "$@"
}

set_up() {
	{ bucket --head 2>/dev/null || bucket --request PUT; } &&
		ensure store cold --url s3://archive/terrace --endpoint "$S3_ENDPOINT" --region us-east-1 &&
		ensure tenant acme &&
		ensure namespace acme/prod offload.store=cold ledger.max-age=1m offload.deletion-lag=5m
}

# The S3 server passes its health check a moment before it takes writes.
attempts=30
until set_up; do
	attempts=$((attempts - 1))
	[ "$attempts" -gt 0 ] || exit 1
	sleep 1
done
echo "acme/prod is ready"
