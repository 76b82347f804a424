package archiving

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

// describesCluster reports whether a policy speaks of the former cluster's nodes, stores and remotes, or of
// its operator's last steps, and so is not restored.
func describesCluster(key string) bool {
	return strings.HasPrefix(key, "placement.") || strings.HasPrefix(key, "geo.") ||
		slices.Contains([]string{"ledger.replicas", "ledger.ack-quorum", "offload.store", "offload.allowed-stores", "writes.paused"}, key)
}

func scopeOf(n *tenancy.Namespace) tenancy.Scope {
	return tenancy.Scope{Tenant: n.Tenant, Namespace: n.Name}
}

// restorePolicies applies what has changed in the saved policies since the last restore.
func (s *Service) restorePolicies(ctx context.Context, n *tenancy.Namespace, src *source) error {
	r, err := s.editRecord(ctx, n, func(*record) bool { return false })
	if err != nil {
		return err
	}
	change := tenancy.Change{Set: map[string]string{}}
	for _, key := range slices.Sorted(maps.Keys(src.Policies)) {
		switch value := src.Policies[key]; {
		case r.Restored[key] == value:
		case !describesCluster(key):
			change.Set[key] = value
		case key != "offload.store":
			src.warn("did not restore %s=%s, which describes the former cluster", key, value)
		}
	}
	for key := range r.Restored {
		if _, saved := src.Policies[key]; !saved && !describesCluster(key) {
			change.Unset = append(change.Unset, key)
		}
	}
	if err := s.applyPolicies(ctx, n, change, src); err != nil {
		return err
	}
	_, err = s.editRecord(ctx, n, func(r *record) bool {
		changed := !maps.Equal(r.Restored, src.Policies)
		r.Restored = src.Policies
		return changed
	})
	return err
}

// applyPolicies leaves out the keys that this cluster refuses.
func (s *Service) applyPolicies(ctx context.Context, n *tenancy.Namespace, change tenancy.Change, src *source) error {
	if len(change.Set)+len(change.Unset) == 0 {
		return nil
	}
	err := s.options.Tenancy.SetPolicies(ctx, scopeOf(n), change)
	if !isRefusal(err) {
		return err
	}
	for _, key := range slices.Concat(change.Unset, slices.Sorted(maps.Keys(change.Set))) {
		one := tenancy.Change{Unset: []string{key}}
		if value, set := change.Set[key]; set {
			one = tenancy.Change{Set: map[string]string{key: value}}
		}
		if err := s.options.Tenancy.SetPolicies(ctx, scopeOf(n), one); isRefusal(err) {
			src.warn("did not restore %s: %v", key, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func isRefusal(err error) bool {
	return errors.Is(err, tenancy.ErrInvalid) || errors.Is(err, tenancy.ErrConflict) || errors.Is(err, tenancy.ErrNotFound)
}

// retentionLifts returns the configs that keep retention from deleting a topic's restored records
// at once. Where its settings are not known, they keep it from ever doing so.
func retentionLifts(n *tenancy.Namespace, t *sourceTopic, now time.Time) (lifts map[string]string, err error) {
	lifts = map[string]string{}
	byTime, bySize := wouldExpire(n.TopicSettings(t.Configs), t.partitions, now)
	if byTime || t.unsaved {
		lifts["retention.ms"] = "-1"
	}
	if bySize || t.unsaved && n.Policy.RetentionBytes != tenancy.Unlimited {
		lifts["retention.bytes"] = "-1"
	}
	configs := maps.Clone(lifts)
	for name, value := range t.Configs {
		if _, lifted := lifts[name]; !lifted {
			configs[name] = value
		}
	}
	if byTime, _ = wouldExpire(n.TopicSettings(configs), t.partitions, now); byTime {
		return nil, refusef("retention.max-time would delete restored records of %s at once: raise it with `terrace namespace set %s`, "+
			"or pass --apply-retention. Until then the namespace is read-only", t.Name, n)
	}
	return lifts, nil
}

// wouldExpire looks at each partition's oldest segment, since retention works from the front.
func wouldExpire(settings tenancy.TopicSettings, partitions []partition.Archived, now time.Time) (byTime, bySize bool) {
	for _, p := range partitions {
		first := slices.IndexFunc(p.Segments, func(s partition.ArchivedSegment) bool { return s.End > p.Start })
		if first < 0 || !settings.Delete {
			continue
		}
		newestMs, restBytes := p.Segments[first].MaxTimeMs, int64(0)
		if newestMs < 0 {
			newestMs = p.Segments[first].CreatedMs
		}
		for _, s := range p.Segments[first+1:] {
			restBytes += s.Bytes
		}
		byTime = byTime || settings.RetentionTime != tenancy.Unlimited && now.UnixMilli()-newestMs >= settings.RetentionTime.Milliseconds()
		bySize = bySize || restBytes >= settings.RetentionBytes
	}
	return byTime, bySize
}
