package s3store

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/offload/objectstore"
)

// deleter is a client that can only delete.
type deleter struct {
	Client
	attempt func(context.Context) error
}

func (d deleter) Delete(ctx context.Context, _ string) error { return d.attempt(ctx) }

func deleteWith(ctx context.Context, attempt func(context.Context) error) error {
	return New(deleter{attempt: attempt}, objectstore.Location{Bucket: "b"}, "http://store.test").Delete(ctx, "k")
}

func TestRetriesAreBoundedAndOnlyForPassingFailures(t *testing.T) {
	for _, c := range []struct {
		err      error
		attempts int
		want     string
	}{
		{&url.Error{Err: syscall.ECONNREFUSED}, maxAttempts, "no S3 server answers at http://store.test"},
		{&ResponseError{Status: http.StatusServiceUnavailable, Code: "SlowDown"}, maxAttempts, "SlowDown"},
		{&ResponseError{Status: http.StatusForbidden, Code: "InvalidAccessKeyId"}, 1, "rejects the credentials"},
		{&ResponseError{Status: http.StatusNotImplemented, Code: "NotImplemented"}, 1, "NotImplemented"},
	} {
		synctest.Test(t, func(t *testing.T) {
			attempts := 0
			err := deleteWith(t.Context(), func(context.Context) error { attempts++; return c.err })
			if err == nil || !strings.Contains(err.Error(), c.want) || attempts != c.attempts {
				t.Errorf("%v: %d attempts, %v", c.err, attempts, err)
			}
		})
	}
}

func TestHungAttemptIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts := 0
		err := deleteWith(t.Context(), func(ctx context.Context) error {
			if attempts++; attempts == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		if err != nil || attempts != 2 {
			t.Errorf("%d attempts, %v", attempts, err)
		}
	})
}

func TestDeadlineKeepsTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		err := deleteWith(ctx, func(context.Context) error { return &url.Error{Err: syscall.ECONNREFUSED} })
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, syscall.ECONNREFUSED) {
			t.Error(err)
		}
	})
}
