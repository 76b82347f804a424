package tenancy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// SharedPool is how a policy names the nodes that were started with no pool.
const SharedPool = "shared"

// Placement is the nodes that a namespace may use. The empty name is the shared pool.
type Placement struct {
	Pool, Fallback string
	HasFallback    bool
}

// Pools returns the pool and then its fallback, if it has one. The shared pool's name is empty.
func (p Placement) Pools() []string {
	if p.HasFallback {
		return []string{p.Pool, p.Fallback}
	}
	return []string{p.Pool}
}

func placementKeys() []Key {
	return []Key{{
		Name: "placement.brokers", Default: SharedPool, Operator: true, kind: poolsKind(),
		Meaning: "The pool whose brokers own the partitions, and optionally one for when none of them is up",
		apply:   func(p *Policy, v value) { p.Brokers = placementOf(v.text) },
	}, {
		Name: "placement.bookies", Default: SharedPool, Operator: true, kind: poolsKind(),
		Meaning: "The pool whose bookies hold the ledgers, and optionally one for when too few of them are up",
		apply:   func(p *Policy, v value) { p.Bookies = placementOf(v.text) },
	}}
}

func poolsKind() kind {
	const accepts = "a pool, or a pool, a comma and its fallback; " + SharedPool + " is the nodes with no pool"
	return kind{accepts, func(text string) (value, error) {
		pools := splitList(text)
		for i, pool := range pools {
			if !validName(pool) {
				return value{}, badName("pool", pool)
			}
			pools[i] = fold(pool)
		}
		if pools = slices.Compact(pools); len(pools) == 0 || len(pools) > 2 {
			return value{}, errors.New("it takes " + accepts)
		}
		return value{text: strings.Join(pools, ",")}, nil
	}}
}

func placementOf(text string) Placement {
	pool, fallback, hasFallback := strings.Cut(text, ",")
	return Placement{Pool: nodePool(pool), Fallback: nodePool(fallback), HasFallback: hasFallback}
}

func nodePool(name string) string {
	if name == SharedPool {
		return ""
	}
	return name
}

// ParsePool checks the name of a node's pool as typed, and returns it as a Placement has it.
func ParsePool(name string) (string, error) {
	if name != "" && !validName(name) {
		return "", fmt.Errorf("--pool: %w", badName("pool", name))
	}
	return nodePool(fold(name)), nil
}

// BookiePools makes the registry a ledgers.PoolPolicy: an account is a namespace's ID.
func (r *Registry) BookiePools(account uint64) (pools []string, known bool) {
	n, found := r.Namespace(NamespaceID(account))
	if !found || n.Deleted {
		return nil, false
	}
	return n.bookiePools, true
}
