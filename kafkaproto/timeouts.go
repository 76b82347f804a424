package kafkaproto

import (
	"context"
	"time"
)

const (
	// lookupTimeout bounds a request that waits for storage or the metadata store, and names no timeout.
	lookupTimeout = 30 * time.Second
	// Some clients send a timeout of zero, and still expect the change to be made.
	minAdminTimeout = 5 * time.Second
	maxAdminTimeout = 2 * time.Minute
)

// adminContext ends with the timeout that a request names, within those bounds.
func adminContext(ctx context.Context, timeoutMs int32) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(max(time.Duration(timeoutMs)*time.Millisecond, minAdminTimeout), maxAdminTimeout))
}
