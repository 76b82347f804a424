package tenancy

// checkRegion keeps a scope's archive where its tenant's data may be. A store that names no region
// could be anywhere.
func (r *Registry) checkRegion(in inheritance, store, region string) error {
	own, _ := in.nearest(KeyGeoAllowed)
	for _, allowed := range []value{own, in.tenantSum(KeyGeoAllowed)} {
		switch {
		case allowed.text == noneText:
		case region == "":
			if r.options.CheckStore != nil {
				if err := r.options.CheckStore(store); err != nil {
					return Errorf(ErrInvalid, "%s cannot name %s: %v", keyStore, Quote(store), err)
				}
			}
			return Errorf(ErrInvalid, "store %s names no region, and %s permits only %s: have the operator say where it is, with `terrace store set %s --geo-region REGION`",
				store, KeyGeoAllowed, allowed.text, store)
		case region != r.options.ClusterName && !clusterList(allowed).Has(region):
			return Errorf(ErrInvalid, "store %s is in region %s, and %s permits only %s: set %s to another store or to none, or have the operator allow that region",
				store, region, KeyGeoAllowed, allowed.text, keyStore)
		}
	}
	return nil
}

// AllowsStore reports whether a store is in a region where a namespace's data may be. The one in
// its offload.store is, but one that it used earlier need not be.
func (r *Registry) AllowsStore(n *Namespace, store string) bool {
	return r.options.StoreRegion == nil || r.checkRegion(n.inherited, store, r.options.StoreRegion(store)) == nil
}

// CheckStoreRegion says why a store cannot be in a region, given the scopes that offload to it.
func (r *Registry) CheckStoreRegion(store, region string) error {
	s := r.current.Load()
	for _, scope := range s.scopesWithin(Scope{}) {
		in, _ := s.inheritanceAt(scope) // It exists.
		if used, _ := in.resolve(keyStore); used.text == store {
			if err := r.checkRegion(in, store, region); err != nil {
				return Errorf(ErrConflict, "%s: %v", scope, err)
			}
		}
	}
	return nil
}
