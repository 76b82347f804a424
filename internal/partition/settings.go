package partition

import (
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

const (
	// internalLedgerBytes is small, because a new coordinator replays the open ledger uncompacted.
	internalLedgerBytes = 4 << 20
	// Such a log is never offloaded, so it gains nothing from rolling as often as its namespace may want.
	minInternalLedgerAge = 4 * time.Hour
	// InternalDeleteRetention is how long a tombstone stays in a coordinator's log once it is compacted.
	InternalDeleteRetention = 10 * time.Minute
)

// Settings is a topic with its settings resolved. It never changes.
type Settings struct {
	Topic     *cluster.Topic
	Namespace *tenancy.Namespace
	tenancy.TopicSettings

	// Role is the topic's part in replication. The next three are zero with RoleNone.
	Role    Role
	Self    Writer
	Remotes []string // The other clusters that may have its records.
	// Refusal is the answer to a local write while the role is passive, and otherwise nil.
	Refusal error

	tenancyVersion uint64
}

// topicSettings keeps one topic's Settings current, for all its partitions.
type topicSettings struct {
	tenancy *tenancy.Registry
	topic   atomic.Pointer[cluster.Topic]
	cached  atomic.Pointer[Settings]
	owned   int // Partitions on this broker. Guarded by Manager.mu.

	namespacePending *pendingBytes
}

// pendingBytes counts a namespace's appends that await the bookies.
type pendingBytes struct {
	local  atomic.Int64 // Its part of the manager's.
	copied atomic.Int64 // From other clusters. They count against storage quotas, but have memory of their own.
}

func (t *topicSettings) current() *Settings {
	topic, version := t.topic.Load(), t.tenancy.Version()
	if s := t.cached.Load(); s != nil && s.Topic == topic && s.tenancyVersion == version {
		return s
	}
	s := &Settings{Topic: topic, tenancyVersion: version}
	var known bool
	if s.Namespace, known = t.tenancy.Namespace(topic.Namespace); known {
		s.TopicSettings = s.Namespace.TopicSettings(topic.Configs)
		s.resolveRole()
	} else {
		// The topic reached this broker before its namespace did. Keep everything until then.
		s.Namespace = &tenancy.Namespace{ID: topic.Namespace, Policy: tenancy.Policy{OffloadDeletionLag: never}}
		s.LedgerMaxBytes, s.LedgerMaxAge = never, never
	}
	if topic.Internal {
		s.Delete, s.Compact, s.LedgerMaxBytes = false, true, internalLedgerBytes
		s.Compaction = tenancy.Compaction{
			DeleteRetention: InternalDeleteRetention, MaxLag: minInternalLedgerAge, MinDirtyRatio: 0.5, SealAge: never,
		}
		s.LedgerMaxAge = max(s.LedgerMaxAge, minInternalLedgerAge)
	}
	t.cached.Store(s)
	return s
}

func (s *Settings) offloadStore() string {
	if s.Topic.Internal {
		return ""
	}
	return s.Namespace.Policy.OffloadStore
}

func (s *Settings) rules(offloadThroughMs int64) rules {
	policy := &s.Namespace.Policy
	r := rules{
		ledgerMaxAge:     s.LedgerMaxAge,
		retentionTime:    never,
		retentionBytes:   never,
		offloads:         s.offloadStore() != "",
		offloadAfterAge:  policy.OffloadAfterAge,
		offloadThroughMs: offloadThroughMs,
		deletionLag:      policy.OffloadDeletionLag,
	}
	if s.Delete {
		r.retentionTime, r.retentionBytes = s.RetentionTime, s.RetentionBytes
	}
	return r
}
