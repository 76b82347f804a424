package ledgers

import (
	"fmt"
	"slices"

	"github.com/terrace/terrace/bookie"
)

// PoolPolicy says where each account's copies belong. Its methods must not block.
type PoolPolicy interface {
	// BookiePools returns the pools in order of preference, as Spec.Pools has them. The caller does
	// not change the result. An account that is not known gets no new ledger, and its ledgers stay
	// where they are, with spares from the pools that they were made for.
	BookiePools(account uint64) (pools []string, known bool)
	// Version changes whenever an answer may have.
	Version() uint64
}

// poolsFor returns the pools of a ledger that is yet to be made.
func (c *Client) poolsFor(spec Spec) ([]string, error) {
	if c.options.Pools == nil {
		return spec.Pools, nil
	}
	pools, known := c.options.Pools.BookiePools(uint64(spec.Account))
	if !known {
		return nil, fmt.Errorf("%w: the pools of account %d are not known", ErrNotEnoughBookies, spec.Account)
	}
	return pools, nil
}

// poolsOf returns the pools in which a ledger belongs today.
func (c *Client) poolsOf(l *ledger) []string {
	pools, _ := c.lookUpPools(l)
	return pools
}

// lookUpPools also reports whether the policy does not know the ledger's account.
func (c *Client) lookUpPools(l *ledger) (pools []string, orphan bool) {
	if c.options.Pools == nil {
		return l.Pools, false
	}
	if pools, known := c.options.Pools.BookiePools(uint64(l.Account)); known {
		return pools, false
	}
	return l.Pools, true
}

// storedPools leaves the shared pool alone out of a ledger's record.
func storedPools(pools []string) []string {
	if len(pools) == 1 && pools[0] == "" {
		return nil
	}
	return slices.Clone(pools)
}

func (c *Client) poolsVersion() uint64 {
	if c.options.Pools == nil {
		return 0
	}
	return c.options.Pools.Version()
}

// rank is poolRank for a bookie. A vacant slot, or a bookie that is not listed yet, is in its place.
func (l *roster) rank(pools []string, id bookie.ID) int {
	if m := l.byID[id]; m != nil {
		return poolRank(pools, m.info.Load().Pool)
	}
	return 0
}

// displaced reports whether a ledger has a copy in a fallback pool, or outside its pools.
func (l *roster) displaced(pools []string, of *ledger) bool {
	return slices.ContainsFunc(of.Fragments, func(f fragment) bool {
		return slices.ContainsFunc(f.Ensemble, func(id bookie.ID) bool { return l.rank(pools, id) != 0 })
	})
}

// shouldLeave reports whether an open ledger writes outside its pools, or to a fallback while a
// bookie of an earlier pool could take over.
func (c *Client) shouldLeave(l *ledger) bool {
	list, pools, ensemble := c.bookies.load(), c.poolsOf(l), l.lastFragment().Ensemble
	worst := 0
	for _, id := range ensemble {
		rank := list.rank(pools, id)
		if rank < 0 {
			return true
		}
		worst = max(worst, rank)
	}
	if worst == 0 {
		return false
	}
	available, nearer := 0, false
	for _, m := range list.members {
		if rank := list.rank(pools, m.id); rank >= 0 && m.condition() == healthy && !c.lag.exhausted(m) {
			available++
			nearer = nearer || rank < worst && !slices.Contains(ensemble, m.id)
		}
	}
	return nearer && available >= l.AckQuorum
}

// nearerPools returns the pools that would be a better home than a bookie's own, if there are any.
func nearerPools(all []candidate, pools []string, id bookie.ID) (nearer []string, found bool) {
	i := slices.IndexFunc(all, func(c candidate) bool { return c.id == id })
	if i < 0 {
		return nil, false
	}
	rank := poolRank(pools, all[i].pool)
	if rank < 0 {
		return pools, true
	}
	return pools[:rank], rank > 0
}
