package admin

import (
	"cmp"
	"fmt"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/tenancy"
)

// poolNeed is what some namespaces ask of a pool's nodes.
type poolNeed struct {
	tenancy.Placement
	role          string // broker or bookie
	least, wanted int    // To work at all, and to do without the fallback.
}

// poolWarnings says which of the namespaces lack nodes in their pools, and what follows from that.
func (a *api) poolWarnings(namespaces []*tenancy.Namespace) (warnings []string) {
	up, pooled := a.nodesUp()
	var needs []poolNeed
	affected := map[poolNeed][]*tenancy.Namespace{}
	for _, n := range namespaces {
		replicas, quorum := a.Ledgers.Shape(n.Policy.LedgerReplicas, n.Policy.LedgerAckQuorum)
		for _, need := range []poolNeed{{n.Policy.Brokers, "broker", 1, 1}, {n.Policy.Bookies, "bookie", quorum, replicas}} {
			if !pooled && need.Placement == (tenancy.Placement{}) {
				continue // A shortage has nothing to do with pools.
			}
			if affected[need] == nil {
				needs = append(needs, need)
			}
			affected[need] = append(affected[need], n)
		}
	}
	for _, need := range needs {
		if shortage := need.shortage(up[need.role]); shortage != "" {
			who := affected[need][0].String()
			if others := len(affected[need]) - 1; others > 0 {
				who += " and " + count(others, "other namespace")
			}
			warnings = append(warnings, who+": "+shortage)
		}
	}
	return warnings
}

// poolsAfter returns the warnings for the namespaces whose pools a change alters.
func (a *api) poolsAfter(effects []tenancy.Effect) []string {
	var moved []*tenancy.Namespace
	for _, e := range effects {
		if e.Before.Policy.Brokers != e.After.Policy.Brokers || e.Before.Policy.Bookies != e.After.Policy.Bookies {
			moved = append(moved, e.After)
		}
	}
	return a.poolWarnings(moved)
}

// nodesUp counts the nodes that take work, by role and pool, and reports whether any node has a pool.
func (a *api) nodesUp() (up map[string]map[string]int, pooled bool) {
	brokers, bookies := map[string]int{}, map[string]int{}
	for _, node := range a.Cluster.Nodes() {
		pooled = pooled || node.Pool != ""
		if node.Roles.Broker && node.State == cluster.NodeLive {
			brokers[node.Pool]++
		}
	}
	for _, b := range a.Ledgers.Bookies() {
		if b.Up && b.State != ledgers.BookieForgotten {
			bookies[b.Pool]++
		}
	}
	return map[string]map[string]int{"broker": brokers, "bookie": bookies}, pooled
}

func (need poolNeed) shortage(up map[string]int) string {
	own, spare := up[need.Pool], 0
	if need.HasFallback {
		spare = up[need.Fallback]
	}
	if own >= need.wanted {
		return ""
	}
	name := func(pool string) string { return cmp.Or(pool, tenancy.SharedPool) }
	cause := fmt.Sprintf("pool %s has %s up, of the %d needed", name(need.Pool), count(own, need.role), need.wanted)
	remedy := fmt.Sprintf("start a %s with --pool %s, or change placement.%ss", need.role, name(need.Pool), need.role)
	switch {
	case own+spare < need.least && need.role == "broker":
		return cause + ", so no partition is served and clients retry: " + remedy
	case own+spare < need.least:
		return cause + ", so nothing can be written and producers retry: " + remedy
	case spare > 0:
		return cause + ", so the fallback " + name(need.Fallback) + " is in use"
	default:
		return cause + ", so new ledgers lack copies: " + remedy
	}
}
