package kafkaproto

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/internal/groups"
)

// errGroupRefused answers the group requests of a client that has no namespace.
var errGroupRefused = kerr.GroupAuthorizationFailed

func memberIdentity(memberID string, instanceID *string) groups.Identity {
	return groups.Identity{MemberID: memberID, InstanceID: emptyIfNull(instanceID)}
}

func emptyIfNull(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// distinctBy drops repeats, so that a small request cannot ask for the same large answer many times.
func distinctBy[T any, K comparable](all []T, key func(T) K) []T {
	seen := make(map[K]bool, len(all))
	distinct := make([]T, 0, len(all))
	for _, element := range all {
		if k := key(element); !seen[k] {
			seen[k] = true
			distinct = append(distinct, element)
		}
	}
	return distinct
}

func distinctGroups(ids []string) []string {
	return distinctBy(ids, func(id string) string { return id })
}
