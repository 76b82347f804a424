package tenancy

import (
	"maps"
	"slices"

	"github.com/terrace/terrace/internal/meta"
)

// snapshot is the store at one revision, resolved and indexed. It is immutable.
type snapshot struct {
	records
	version      uint64
	byID         map[NamespaceID]*Namespace // Deleted ones too.
	live         map[Scope]*Namespace
	deleted      map[Scope]bool
	byTenant     map[string][]*Namespace // The live ones, in no order.
	tombstones   map[string][]*Namespace // Likewise the deleted ones.
	liveTenants  int
	defaultScope Scope // Zero when the default namespace is switched off.
	routes       routes
}

// after returns the snapshot that follows from some changes, and leaves s as it is.
func (s *snapshot) after(events []meta.Event) (*snapshot, error) {
	next := s.records
	next.tenants, next.namespaces, next.rules = maps.Clone(s.tenants), maps.Clone(s.namespaces), maps.Clone(s.rules)
	for _, event := range events {
		if err := next.apply(event); err != nil {
			return nil, err
		}
	}
	return s.index(next), nil
}

// index resolves records, and keeps from s each Namespace that they leave unchanged.
func (s *snapshot) index(r records) *snapshot {
	next := &snapshot{
		records:    r,
		version:    s.version + 1,
		byID:       make(map[NamespaceID]*Namespace, len(r.namespaces)),
		live:       make(map[Scope]*Namespace, len(r.namespaces)),
		deleted:    map[Scope]bool{},
		byTenant:   map[string][]*Namespace{},
		tombstones: map[string][]*Namespace{},
		routes:     indexRules(r.rules),
	}
	next.defaultScope, _ = ParseNamespace(r.cluster.Default) // Empty, for off, gives the zero Scope.
	for _, tenant := range r.tenants {
		if !tenant.Deleted {
			next.liveTenants++
		}
	}
	for id, record := range r.namespaces {
		inherited := next.inheritanceOf(record)
		n := s.byID[id]
		if n == nil || n.record != record || n.inherited != inherited {
			n = &Namespace{
				ID: id, Tenant: record.Tenant, Name: record.Name, ClusterID: record.ClusterID, Deleted: record.Deleted,
				Policy: inherited.policy(), record: record, inherited: inherited, topicDefaults: inherited.topicDefaults(),
				Attachment: record.Attachment,
			}
			n.bookiePools = n.Policy.Bookies.Pools()
		}
		next.byID[id] = n
		if n.Deleted {
			next.deleted[record.scope()] = true
			next.tombstones[n.Tenant] = append(next.tombstones[n.Tenant], n)
		} else {
			next.live[record.scope()] = n
			next.byTenant[n.Tenant] = append(next.byTenant[n.Tenant], n)
		}
	}
	return next
}

func (s *snapshot) inheritanceOf(record *namespaceRecord) inheritance {
	if record.Deleted {
		return inheritance{}
	}
	// Any tenant but the founding one is itself another tenant, so its users learn nothing from this.
	anotherTenant := s.liveTenants > 1 || record.Tenant != DefaultTenant
	in := inheritance{
		cluster:       s.cluster.layer,
		namespace:     record.layer,
		catchesStrays: anotherTenant && record.scope() == s.defaultScope,
	}
	if tenant := s.tenants[record.Tenant]; tenant != nil {
		in.tenant = tenant.layer
	}
	return in
}

func (s *snapshot) tenantNames() []string {
	names := make([]string, 0, s.liveTenants)
	for name, tenant := range s.tenants {
		if !tenant.Deleted {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (s *snapshot) tenant(name string) (*tenantRecord, error) {
	if tenant := s.tenants[name]; tenant != nil && !tenant.Deleted {
		return tenant, nil
	}
	return nil, Errorf(ErrNotFound, "tenant %s does not exist: see `terrace tenant list`, or create it with `terrace tenant create`", Quote(name))
}

func (s *snapshot) namespace(scope Scope) (*Namespace, error) {
	if n := s.live[scope]; n != nil {
		return n, nil
	}
	return nil, Errorf(ErrNotFound, "namespace %s does not exist: see `terrace namespace list`, or create it with `terrace namespace create`",
		Quote(scope.String()))
}

// inheritanceAt returns what the policies of any scope depend on.
func (s *snapshot) inheritanceAt(scope Scope) (inheritance, error) {
	switch scope.level() {
	case SourceNamespace:
		n, err := s.namespace(scope)
		if err != nil {
			return inheritance{}, err
		}
		return n.inherited, nil
	case SourceTenant:
		tenant, err := s.tenant(scope.Tenant)
		if err != nil {
			return inheritance{}, err
		}
		return inheritance{cluster: s.cluster.layer, tenant: tenant.layer}, nil
	default:
		return inheritance{cluster: s.cluster.layer}, nil
	}
}

// scopesWithin returns a scope and all live ones below it, each before its children.
func (s *snapshot) scopesWithin(outer Scope) []Scope {
	if outer.level() == SourceNamespace {
		return []Scope{outer}
	}
	var all []Scope
	tenants := []string{outer.Tenant}
	if outer.level() == SourceCluster {
		all, tenants = []Scope{{}}, s.tenantNames()
	}
	for _, name := range tenants {
		all = append(all, Scope{Tenant: name})
		for _, n := range s.byTenant[name] {
			all = append(all, n.record.scope())
		}
	}
	slices.SortFunc(all, compareScopes)
	return all
}
