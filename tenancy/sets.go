package tenancy

// Sets reports whether the namespace sets a policy itself, even one that something above overrides.
func (n *Namespace) Sets(key string) bool {
	_, set := n.record.Policies[key]
	return set
}
