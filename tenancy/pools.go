package tenancy

// Pools returns the pool and then its fallback, if it has one. The shared pool's name is empty.
func (p Placement) Pools() []string {
	if p.HasFallback {
		return []string{p.Pool, p.Fallback}
	}
	return []string{p.Pool}
}

// BookiePools makes the registry a ledgers.PoolPolicy: an account is a namespace's ID.
func (r *Registry) BookiePools(account uint64) (pools []string, known bool) {
	n, found := r.Namespace(NamespaceID(account))
	if !found || n.Deleted {
		return nil, false
	}
	return n.bookiePools, true
}
