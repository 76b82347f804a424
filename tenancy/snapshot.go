package tenancy

import (
	"slices"

	"github.com/terrace/terrace/internal/cow"
	"github.com/terrace/terrace/internal/meta"
)

// snapshot is the store at one revision, resolved and indexed. It is immutable, and shares with the
// one before it whatever a change did not reach.
type snapshot struct {
	records
	version        uint64
	byID           cow.Map[NamespaceID, *Namespace] // Deleted ones too.
	holdings       cow.Map[string, holding]         // By tenant.
	liveTenants    int
	liveNamespaces int
	defaultScope   Scope // Zero when the default namespace is switched off.
	routes         routes
	renewed        []*Namespace // Those that the snapshot before had not, or had otherwise.
}

// holding is one tenant's namespaces.
type holding struct {
	live       cow.Map[string, *Namespace] // By name.
	tombstones cow.Map[NamespaceID, *Namespace]
}

// after returns the snapshot that follows from some changes, and leaves s as it is.
func (s *snapshot) after(events []meta.Event) (*snapshot, error) {
	d := s.edit()
	for _, event := range events {
		if err := d.apply(event); err != nil {
			return nil, err
		}
	}
	return s.index(d), nil
}

// index resolves the namespaces that a draft of s can have changed.
func (s *snapshot) index(d *draft) *snapshot {
	next := *s
	next.records, next.version, next.renewed = d.records, s.version+1, nil
	next.byID, next.holdings = s.byID.Fork(), s.holdings.Fork()
	next.defaultScope, _ = ParseNamespace(d.cluster.Default) // Empty, for off, gives the zero Scope.
	if d.touchedRules {
		next.routes = indexRules(d.rules.Values())
	}
	reached := d.touchedNamespaces
	if d.cluster != s.cluster {
		for id := range s.byID.All() {
			reached[id] = true
		}
	}
	for name := range d.touchedTenants {
		next.liveTenants += d.tenants.Get(name).countIfLive() - s.tenants.Get(name).countIfLive()
		for _, n := range s.holdings.Get(name).live.All() {
			reached[n.ID] = true
		}
	}
	if n := s.live(next.defaultScope); n != nil { // It depends on the number of tenants.
		reached[n.ID] = true
	}
	for id := range reached {
		next.resolve(id)
	}
	return &next
}

func (t *tenantRecord) countIfLive() int {
	if t == nil || t.Deleted {
		return 0
	}
	return 1
}

// resolve brings a snapshot that is being made in line with one namespace's record, or its absence.
func (s *snapshot) resolve(id NamespaceID) {
	old, record := s.byID.Get(id), s.namespaces.Get(id)
	if old != nil {
		if old.record == record && old.inherited == s.inheritanceOf(record) {
			return
		}
		s.byID.Delete(id)
		s.editHolding(old.Tenant, func(h *holding) {
			h.tombstones.Delete(id)
			if h.live.Get(old.Name) == old { // A successor may have the name already.
				h.live.Delete(old.Name)
			}
		})
	}
	if record == nil {
		return
	}
	inherited := s.inheritanceOf(record)
	n := &Namespace{
		ID: id, Tenant: record.Tenant, Name: record.Name, ClusterID: record.ClusterID, Deleted: record.Deleted,
		Policy: inherited.policy(), record: record, inherited: inherited, topicDefaults: inherited.topicDefaults(),
		Attachment: record.Attachment,
	}
	n.bookiePools = n.Policy.Bookies.Pools()
	s.byID.Set(id, n)
	s.renewed = append(s.renewed, n)
	s.editHolding(n.Tenant, func(h *holding) {
		if n.Deleted {
			h.tombstones.Set(id, n)
		} else {
			h.live.Set(n.Name, n)
		}
	})
}

func (s *snapshot) editHolding(tenant string, edit func(*holding)) {
	old := s.holdings.Get(tenant)
	h := holding{old.live.Fork(), old.tombstones.Fork()}
	edit(&h)
	s.liveNamespaces += h.live.Len() - old.live.Len()
	if h.live.Len()+h.tombstones.Len() == 0 {
		s.holdings.Delete(tenant)
	} else {
		s.holdings.Set(tenant, h)
	}
}

// live returns nil if the namespace is absent or deleted.
func (s *snapshot) live(scope Scope) *Namespace {
	return s.holdings.Get(scope.Tenant).live.Get(scope.Namespace)
}

func (s *snapshot) hasTombstone(scope Scope) bool {
	return slices.ContainsFunc(s.holdings.Get(scope.Tenant).tombstones.Values(), func(n *Namespace) bool { return n.Name == scope.Namespace })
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
	if tenant := s.tenants.Get(record.Tenant); tenant != nil {
		in.tenant = tenant.layer
	}
	return in
}

func (s *snapshot) tenantNames() []string {
	names := make([]string, 0, s.liveTenants)
	for name, tenant := range s.tenants.All() {
		if !tenant.Deleted {
			names = append(names, name)
		}
	}
	return names
}

func (s *snapshot) tenant(name string) (*tenantRecord, error) {
	if tenant := s.tenants.Get(name); tenant != nil && !tenant.Deleted {
		return tenant, nil
	}
	return nil, Errorf(ErrNotFound, "tenant %s does not exist: see `terrace tenant list`, or create it with `terrace tenant create`", Quote(name))
}

func (s *snapshot) namespace(scope Scope) (*Namespace, error) {
	if n := s.live(scope); n != nil {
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
		for _, n := range s.holdings.Get(name).live.All() {
			all = append(all, n.record.scope())
		}
	}
	slices.SortFunc(all, compareScopes)
	return all
}
