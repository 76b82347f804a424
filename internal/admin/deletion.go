package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

// bucketListers is how many namespaces have their buckets listed at once.
const bucketListers = 8

// The tiers of a Leftover.
const (
	TierTopics  = "topics"
	TierBookies = "bookies"
	TierStores  = "stores"
)

// Deletion is how far the removal of a deleted namespace has come.
type Deletion struct {
	Namespace string     `json:"namespace"`
	Gone      []string   `json:"gone" doc:"The tiers that are known to hold nothing of it: topics, bookies, stores"`
	Remains   []Leftover `json:"remains"`
}

// Leftover is data of a deleted namespace that is still somewhere.
type Leftover struct {
	Tier    string `json:"tier" enum:"topics,bookies,stores"`
	Detail  string `json:"detail" doc:"Where, how much and why"`
	Bytes   int64  `json:"bytes,omitempty" doc:"Left out where it is not known"`
	Pending bool   `json:"pending" doc:"It is being removed. Otherwise waiting does not help"`
}

type deletionsInput struct {
	Tenant    string `path:"tenant"`
	Namespace string `query:"namespace" doc:"Only the namespace of this name"`
}

func (a *api) addDeletions() {
	op := operation{http.MethodGet, "/v1/tenants/{tenant}/deletions", "Say what remains of the namespaces that were deleted lately", slowTimeout}
	serve(a, op, a.listDeletions, tenantAdmins)
}

func (a *api) listDeletions(ctx context.Context, in *deletionsInput) ([]Deletion, error) {
	scope, err := tenancy.ParseTenant(in.Tenant)
	if err == nil && in.Namespace != "" {
		scope, err = tenancy.ParseNamespace(in.Tenant + "/" + in.Namespace)
	}
	if err != nil {
		return nil, err
	}
	if _, err := a.syncCaches(ctx, nothing{}); err != nil {
		return nil, err
	}
	tombstones := a.tombstonesIn(ctx, scope)
	if len(tombstones) == 0 {
		return []Deletion{}, nil
	}
	// Partitions come first: one that is gone has left its marks on its ledgers by then.
	unpurged := make([]int, len(tombstones))
	for i, n := range tombstones {
		unpurged[i] = a.Cluster.Unpurged(n.ID)
	}
	undeleted, err := a.Ledgers.Undeleted(ctx)
	if err != nil {
		return nil, err
	}
	deletions, bookies := make([]Deletion, len(tombstones)), a.Ledgers.Bookies()
	var listers errgroup.Group
	listers.SetLimit(bucketListers)
	for i, n := range tombstones {
		listers.Go(func() error {
			d := Deletion{Namespace: n.String(), Gone: []string{}, Remains: []Leftover{}}
			onBookies := leftOnBookies(bookie.Account(n.ID), bookies, undeleted)
			if left := unpurged[i]; left > 0 {
				detail := count(left, "partition") + " still to be removed, which needs a quorum of their bookies, and their store"
				d.Remains = append([]Leftover{{Tier: TierTopics, Detail: detail, Pending: true}}, onBookies...)
			} else {
				d.add(TierTopics, nil)
				d.add(TierBookies, onBookies)
				d.add(TierStores, a.leftInStores(ctx, n))
			}
			deletions[i] = d
			return nil
		})
	}
	return deletions, listers.Wait()
}

// tombstonesIn shows a tenant's admin nothing of an earlier tenant of the same name.
func (a *api) tombstonesIn(ctx context.Context, scope tenancy.Scope) []*tenancy.Namespace {
	tenant, _ := a.Tenancy.Tenant(scope.Tenant)
	return slices.DeleteFunc(a.Tenancy.Tombstones(scope.Tenant), func(n *tenancy.Namespace) bool {
		earlier := uint64(n.ID) < uint64(tenant.ID) && !callerOf(ctx).IsOperator()
		return earlier || scope.Namespace != "" && n.Name != scope.Namespace
	})
}

func (d *Deletion) add(tier string, left []Leftover) {
	if d.Remains = append(d.Remains, left...); len(left) == 0 {
		d.Gone = append(d.Gone, tier)
	}
}

func leftOnBookies(account bookie.Account, bookies []ledgers.BookieStatus, undeleted map[bookie.Account]map[bookie.ID]int) (left []Leftover) {
	for _, b := range bookies {
		bytes, dead := b.Status.AccountBytes[account], undeleted[account][b.ID]
		if bytes+int64(dead) == 0 || b.State == ledgers.BookieForgotten {
			continue
		}
		detail := fmt.Sprintf("the bookie of node %d is removing %s", b.Node, humanize.IBytes(uint64(bytes)))
		if !b.Up {
			detail = fmt.Sprintf("the bookie of node %d is absent with %s: they go when it returns; "+
				"if it never will, erase its disks and run `terrace bookie forget %s`", b.Node, count(dead, "ledger"), b.ID)
		}
		left = append(left, Leftover{Tier: TierBookies, Detail: detail, Bytes: bytes, Pending: b.Up})
	}
	return left
}

func (a *api) leftInStores(ctx context.Context, n *tenancy.Namespace) (left []Leftover) {
	if n.Attachment.ReadOnly {
		return []Leftover{{Tier: TierStores, Detail: "it was a read-only restore, so its archive in store " + n.Attachment.Store + " is kept"}}
	}
	tenant, name := n.ArchiveName()
	_, err := a.Tenancy.Lookup(tenant + "/" + name)
	shared := err == nil
	for _, r := range a.Stores.Remains(ctx, tenant, name) {
		left = append(left, leftInStore(r, shared, callerOf(ctx).IsOperator())...)
	}
	return left
}

// leftInStore describes a listing. With shared, a live namespace has its objects under the same names.
func leftInStore(r offload.Remainder, shared, operator bool) (left []Leftover) {
	add := func(holds bool, bytes int64, pending bool, format string, args ...any) {
		if holds {
			left = append(left, Leftover{Tier: TierStores, Detail: fmt.Sprintf(format, args...), Bytes: bytes, Pending: pending})
		}
	}
	if r.Err != nil {
		add(operator, 0, false, "store %s cannot be listed, and may hold some: %v", r.Store, r.Err)
		add(!operator, 0, false, "a store cannot be listed, and may hold some: ask the operator")
		return left
	}
	objects := fmt.Sprintf("%s (%s)", count(r.Objects, "object"), humanize.IBytes(uint64(r.Bytes)))
	add(r.Objects > 0 && !shared, r.Bytes, true, "store %s has %s still to be removed", r.Store, objects)
	add(r.Objects > 0 && shared, r.Bytes, false, "store %s has %s under a name that a live namespace uses too", r.Store, objects)
	add(r.OldVersions > 0, r.OldBytes, false, "the bucket of store %s is versioned, and keeps %s (%s) until its lifecycle rules expire them",
		r.Store, count(r.OldVersions, "old version"), humanize.IBytes(uint64(r.OldBytes)))
	add(r.VersionsUnknown, 0, false, "the bucket of store %s may keep old versions, which its credentials cannot list", r.Store)
	add(r.Unfinished > 0, 0, false, "store %s has %s, for the bucket's lifecycle rules to abort", r.Store, count(r.Unfinished, "unfinished upload"))
	return left
}
