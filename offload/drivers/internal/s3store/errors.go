package s3store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// maxAttempts of one request are spread over about three seconds.
	maxAttempts     = 7
	firstRetryDelay = 50 * time.Millisecond
	// An attempt has attemptTimeout, and the time that its bytes take at minBytesPerSecond.
	attemptTimeout    = 15 * time.Second
	minBytesPerSecond = 64 << 10

	// IdleConnections is how many connections a client should keep: those of one busy store.
	IdleConnections = 48
	// CredentialsHelp says where credentials are looked for.
	CredentialsHelp = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY where terrace runs, or name a profile or a credentials file"

	codeNoSuchKey    = "NoSuchKey"
	codeNoSuchUpload = "NoSuchUpload"
)

var errCutShort = errors.New("the reply was cut short")

// ResponseError is an error that the server sent.
type ResponseError struct {
	Status        int // 200 when completing an upload failed after the header was sent.
	Code, Message string
}

func (e *ResponseError) Error() string {
	const maxMessageBytes = 200 // It is a whole page when the server is not S3.
	return fmt.Sprintf("status %d, %s: %.*q", e.Status, e.Code, maxMessageBytes, e.Message)
}

// Is tells a missing object by its code, never by status alone: a missing bucket is a 404 too.
func (e *ResponseError) Is(target error) bool {
	switch target {
	case fs.ErrNotExist:
		return e.Code == codeNoSuchKey
	case fs.ErrPermission:
		return e.Status == http.StatusForbidden || e.Status == http.StatusUnauthorized || e.Code == "ExpiredToken"
	}
	return false
}

func statusOf(err error) int {
	if response, ok := errors.AsType[*ResponseError](err); ok {
		return response.Status
	}
	return 0
}

func ignoring(code string, err error) error {
	if response, ok := errors.AsType[*ResponseError](err); ok && response.Code == code {
		return nil
	}
	return err
}

// retry returns the error of the last attempt, which the library drops when the context ends.
func retry(ctx context.Context, bytes int64, request func(context.Context) error) error {
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.Multiplier = firstRetryDelay, 2
	var last error
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout+time.Duration(bytes/minBytesPerSecond)*time.Second)
		defer cancel()
		if last = request(attempt); last != nil && !transient(last) {
			return struct{}{}, backoff.Permanent(last)
		}
		return struct{}{}, last
	}, backoff.WithBackOff(delays), backoff.WithMaxTries(maxAttempts))

	if err == nil {
		return nil
	}
	return last
}

func transient(err error) bool {
	if response, ok := errors.AsType[*ResponseError](err); ok {
		switch response.Code {
		case "SlowDown", "InternalError", "RequestTimeout", "RequestTimeTooSkewed", "BadDigest", "IncompleteBody":
			return true
		}
		return response.Status == http.StatusTooManyRequests || response.Status == http.StatusRequestTimeout ||
			(response.Status >= http.StatusInternalServerError && response.Status != http.StatusNotImplemented)
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, errCutShort) || errors.Is(err, io.ErrUnexpectedEOF)
}

// explain names the object, the likely cause and the remedy.
func (s *Store) explain(ctx context.Context, verb, key string, err error) error {
	if err == nil {
		return nil
	}
	cause := ""
	if response, ok := errors.AsType[*ResponseError](err); ok {
		cause = s.causeOf(response)
	} else if request, ok := errors.AsType[*url.Error](err); ok && !errors.Is(err, context.Canceled) {
		// The libraries' own wrapping adds only noise.
		cause, err = fmt.Sprintf("no S3 server answers at %s; check the endpoint", s.endpoint), request.Err
	}
	if ended := ctx.Err(); ended != nil && !errors.Is(err, ended) {
		err = fmt.Errorf("%w, then %w", err, ended)
	}
	if cause == "" {
		return fmt.Errorf("%s s3://%s/%s: %w", verb, s.location.Bucket, key, err)
	}
	return fmt.Errorf("%s s3://%s/%s: %s (%w)", verb, s.location.Bucket, key, cause, err)
}

func (s *Store) causeOf(response *ResponseError) string {
	switch response.Code {
	case codeNoSuchKey:
		return "there is no such object"
	case "NoSuchBucket":
		return fmt.Sprintf("%s has no bucket %q; create it, or check the URL", s.endpoint, s.location.Bucket)
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId", "ExpiredToken":
		return fmt.Sprintf("%s rejects the credentials; %s", s.endpoint, CredentialsHelp)
	case "PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "InvalidRegion":
		return "the bucket is in another region; name that region"
	case "RequestTimeTooSkewed":
		return "this machine's clock and the server's disagree"
	}
	if response.Status == http.StatusForbidden {
		return "access is denied; check what the credentials may do. Without permission to list, a missing object looks like this too"
	}
	return ""
}
