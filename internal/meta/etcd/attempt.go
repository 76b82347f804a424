package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// A request that is in flight when etcd's leader dies gets no answer, so attempts are short.
	// They lengthen as they time out, so that a slow disk still gets its answer through.
	firstAttemptTimeout = 400 * time.Millisecond
	maxAttemptTimeout   = 3 * time.Second
	// The pause between attempts lies between these bounds.
	minRetryDelay = 2 * time.Millisecond
	maxRetryDelay = 50 * time.Millisecond
)

// errAbandoned ends the attempts of a batch for which nobody waits any more.
var errAbandoned = errors.New("nobody waits for the answer")

// request is one attempt at something, on one member.
type request func(ctx context.Context, member *endpoint) error

// retry makes attempts until one succeeds or fails for good, or until ctx or the store ends.
func (s *Store) retry(ctx context.Context, send request) error {
	delays := retryDelays()
	for timeout := firstAttemptTimeout; ; {
		if err := s.interruption(ctx); err != nil {
			return err
		}
		started := time.Now()
		err := s.attempt(ctx, timeout, send)
		if err == nil || isFinal(err) {
			return err
		}
		if time.Since(started) >= timeout {
			timeout = min(timeout*3/2, maxAttemptTimeout)
		}
		pause(ctx, delays.NextBackOff())
	}
}

func (s *Store) attempt(caller context.Context, timeout time.Duration, send request) error {
	t := s.endpoints.pick()
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(caller), timeout)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	if t.leaderChanged != nil {
		changed := t.leaderChanged()
		go func() {
			select {
			case <-changed:
				cancel()
			case <-ctx.Done():
			}
		}()
	}
	err := send(ctx, t.endpoint)
	switch {
	case err == nil:
		s.attempts.WithLabelValues("answered").Inc()
		s.lastFailure.Store(nil)
	case !isFinal(err) && caller.Err() == nil:
		s.attempts.WithLabelValues("failed").Inc()
		failure := fmt.Errorf("%s: %s", t.addr, status.Convert(err).Message())
		s.lastFailure.Store(&failure)
		s.endpoints.failed(t)
	}
	return err
}

// isFinal reports whether another attempt would fail in the same way. A lack of space is not
// final: the member may free some, and etcd can apply a change and still report that.
func isFinal(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.PermissionDenied, codes.Unauthenticated, codes.NotFound, codes.FailedPrecondition:
		return true
	default:
		return errors.Is(err, errAbandoned) || errors.Is(err, rpctypes.ErrGRPCCompacted)
	}
}

func retryDelays() *backoff.ExponentialBackOff {
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.MaxInterval = minRetryDelay, maxRetryDelay
	return delays
}

// pause waits, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
