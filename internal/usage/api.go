// Package usage measures what each namespace and tenant stores across the cluster, holds them to
// their storage quotas, and keeps the bookies' disks from filling.
//
// It keeps nothing durable and never needs etcd to decide: every broker works the figures out from
// the bookies' accounts and the other brokers' reports. A write is refused only before it has
// offsets. Everything exported is safe for concurrent use.
package usage

import "errors"

// The kinds of refusal. The message of each names the quota and the remedy.
var (
	// ErrHeld refuses a write that may succeed if it is sent again later.
	ErrHeld = errors.New("writes are held")
	// ErrRejected refuses a write for good, because the quota's action is reject.
	ErrRejected = errors.New("writes are rejected")
	// ErrPaused refuses a write while the operator has paused the namespace. It may be sent again.
	ErrPaused = errors.New("writes are paused")
)

// refusal has a kind for errors.Is, and keeps that kind out of its message.
type refusal struct {
	kind    error
	quota   string
	message string
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return r.kind }
