FROM golang:1.26.8-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-X $(go list -m)/internal/admin.release=$VERSION" -o /out/terrace ./cmd/terrace

FROM alpine:3.22
# curl is for health checks. A fresh volume takes its owner from the directory that it is mounted on.
RUN apk add --no-cache ca-certificates curl \
    && addgroup -g 10001 terrace \
    && adduser -D -H -u 10001 -G terrace -h /var/lib/terrace terrace \
    && install -d -o 10001 -g 10001 /var/lib/terrace/data /var/lib/terrace/journal /var/lib/terrace/ledgers
COPY --from=build /out/terrace /usr/local/bin/terrace
USER 10001:10001
WORKDIR /var/lib/terrace
EXPOSE 9092 9680
ENTRYPOINT ["terrace"]
CMD ["serve"]
