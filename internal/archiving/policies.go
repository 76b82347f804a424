package archiving

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/terrace/terrace/tenancy"
)

// describesCluster reports whether a policy speaks of the former cluster's nodes, stores and remotes, or of
// its operator's last steps, and so is not restored.
func describesCluster(key string) bool {
	return strings.HasPrefix(key, "placement.") || strings.HasPrefix(key, "geo.") ||
		slices.Contains([]string{"ledger.replicas", "ledger.ack-quorum", "offload.store", "offload.allowed-stores", "writes.paused"}, key)
}

// restorePolicies applies what has changed in the saved policies since the last restore.
func (s *Service) restorePolicies(ctx context.Context, n *tenancy.Namespace, src *source) error {
	r, err := s.recordOf(ctx, n)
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

// savedPolicies includes what the namespace inherits, since a new cluster has none of that, and
// retention even where it is the default, since a new cluster's may be shorter.
func savedPolicies(settings []tenancy.Setting) map[string]string {
	policies := map[string]string{}
	for _, setting := range settings {
		chosen := setting.Source != tenancy.SourceDefault && setting.Source != tenancy.SourceRouting
		if chosen || setting.Key == "retention.time" || setting.Key == "retention.size" {
			policies[setting.Key] = setting.Value
		}
	}
	return policies
}
