package usage

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/terrace/terrace/tenancy"
)

// The kinds of refusal. The message of each names the quota and the remedy.
var (
	// ErrHeld refuses a write that may succeed if it is sent again later.
	ErrHeld = errors.New("writes are held")
	// ErrRejected refuses a write for good, because the quota's action is reject.
	ErrRejected = errors.New("writes are rejected")
	// ErrPaused refuses a write while the operator has paused the namespace. It may be sent again.
	ErrPaused = errors.New("writes are paused")
)

var (
	errPaused     = fmt.Errorf("%w by the operator (writes.paused): `terrace namespace resume` lets them go on", ErrPaused)
	errUnmeasured = fmt.Errorf("%w: this broker has yet to measure the namespace's storage", ErrHeld)
)

// A bound is one of the things that can hold a namespace back. The quotas come first.
type bound uint8

const (
	hot bound = iota
	stored
	backlog
	disks
	quotaCount = int(disks)
)

// byQuota holds a number of bytes for each of hot, stored and backlog.
type byQuota [quotaCount]int64

func (b bound) String() string {
	return [...]string{"quota.hot-storage", "quota.storage", "quota.backlog", "disk-pressure"}[b]
}

func (b bound) remedy() string {
	return [...]string{
		"delete records, shorten their retention, offload them, or have the quota raised",
		"delete records, shorten their retention, or have the quota raised",
		"let the slowest group or the replication to another cluster catch up, delete unused groups, or have the quota raised",
		"delete records, shorten their retention, or offload them to a store on other disks",
	}[b]
}

func (b bound) action(policy *tenancy.Policy) tenancy.Action {
	if b == backlog {
		return policy.BacklogAction
	}
	return policy.StorageAction
}

// A refusal says which bound a namespace has met. It tells nothing of other tenants.
type refusal struct {
	namespace   *tenancy.Namespace
	bound       bound
	ofTenant    bool
	used, limit int64
	// full is false while there is room left, which is being used faster than it can be measured.
	full, final bool
}

func (r *refusal) Unwrap() error {
	if r.final {
		return ErrRejected
	}
	return ErrHeld
}

func (r *refusal) Error() string {
	who, stands := "namespace "+r.namespace.String(), "is close to"
	if r.ofTenant {
		who = "tenant " + r.namespace.Tenant
	}
	if r.full {
		stands = "has reached"
	}
	if r.bound == disks {
		return fmt.Sprintf("%v: %s %s its share of the bookies' disks, which are running out of space (%v): %s",
			r.Unwrap(), who, stands, r.bound, r.bound.remedy())
	}
	return fmt.Sprintf("%v: %s %s its %v, with %s of %s: %s", r.Unwrap(), who, stands, r.bound,
		humanize.IBytes(uint64(r.used)), humanize.IBytes(uint64(r.limit)), r.bound.remedy())
}

func (r *refusal) outranks(other *refusal) bool {
	return r.final && !other.final || r.full && !other.full
}
