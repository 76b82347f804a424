package tenancy

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
)

// SourceGeo is the source of a value that holds because the namespace is replicated.
const SourceGeo Source = "replication"

// Term is one cluster's time as the primary. The zero Term is that of a namespace with no primary.
type Term struct {
	Number int64  `json:"number"` // Rises with each promotion.
	ID     uint64 `json:"id"`     // Random, so that two promotions that raced still differ.
}

// After reports whether t supersedes another term. Of two different terms, exactly one does.
func (t Term) After(other Term) bool {
	return t.Number > other.Number || t.Number == other.Number && t.ID > other.ID
}

// GeoState is what a cluster knows of a namespace that it replicates. It is part of the namespace's
// record, so a broker never sees the one without the other. A stored one is never changed in place.
type GeoState struct {
	GeoShared
	Self string `json:"self"` // This cluster.
	// Successor is the cluster to which this one, the primary, is handing over. Writes are refused meanwhile.
	Successor string `json:"successor,omitempty"`
	// Claiming means that this cluster is taking over from the primary of Term.
	Claiming bool `json:"claiming,omitempty"`
	// Joined are the other clusters that have had the namespace. It is never created there again.
	Joined []string `json:"joined,omitempty"`
	// Left are those of them that have since refused it.
	Left []string `json:"left,omitempty"`
	// Peers is what each other cluster last said of itself.
	Peers map[string]GeoPeer `json:"peers,omitempty"`
	// Own are the policies that follow, as the namespace itself set them when Settings was last
	// stored. Any difference is an edit that was made here.
	Own map[string]string `json:"own,omitempty"`
}

// GeoPeer is what one of a namespace's clusters says of itself.
type GeoPeer struct {
	Producers uint64      `json:"producers"` // Its producer incarnation, whose producers may carry on in the others.
	Allowed   ClusterList `json:"allowed"`   // The namespace's geo.allowed-clusters there.
}

// GeoShared is the part of a GeoState on which the clusters converge.
type GeoShared struct {
	// Lineage tells copies of one namespace from namespaces that only share a name.
	Lineage uuid.UUID `json:"lineage"`
	Mode    GeoMode   `json:"mode"`
	Term    Term      `json:"term,omitzero"`
	Primary string    `json:"primary,omitempty"`

	// Settings are the values of the policies that follow, but for defaults. Those with the greatest
	// Version, and then Author, hold everywhere.
	Settings map[string]string `json:"settings"`
	Version  int64             `json:"version"`
	Author   string            `json:"author"`
	// Slots numbers every cluster that has had the namespace. Each gives out schema IDs of its own.
	Slots map[string]int `json:"slots"`
}

// Clone returns a copy that may be changed.
func (s *GeoState) Clone() *GeoState {
	c := *s
	c.Settings, c.Slots, c.Own, c.Peers = maps.Clone(s.Settings), maps.Clone(s.Slots), maps.Clone(s.Own), maps.Clone(s.Peers)
	c.Joined, c.Left = slices.Clone(s.Joined), slices.Clone(s.Left)
	return &c
}

// Passive reports whether replicated topics refuse local writes. The state may be nil.
func (s *GeoState) Passive() bool {
	return s != nil && s.Mode == ActivePassive && (s.Primary != s.Self || s.Successor != "")
}

// Writer names the cluster to which a passive one sends its clients.
func (s *GeoState) Writer() string {
	if s.Successor != "" {
		return s.Successor
	}
	return s.Primary
}

// KnowsProducers reports whether another of the namespace's clusters gives out producer IDs with
// that top. The state may be nil.
func (s *GeoState) KnowsProducers(top int64) bool {
	if s == nil || top == 0 {
		return false
	}
	for _, peer := range s.Peers {
		if peer.Producers == uint64(top) {
			return true
		}
	}
	return false
}

// Geo returns nil for a namespace that is not replicated. It takes no lock and allocates nothing.
func (n *Namespace) Geo() *GeoState { return n.inherited.geoState() }

// Remotes returns the other clusters with which the namespace exchanges records: those that are
// listed and allowed here, have joined, and have not left.
func (n *Namespace) Remotes() (remotes []string) {
	state := n.Geo()
	if state == nil || !n.Policy.Geo.Shares(state.Self) {
		return nil
	}
	for _, name := range state.Joined {
		if n.Policy.Geo.Shares(name) && !slices.Contains(state.Left, name) {
			remotes = append(remotes, name)
		}
	}
	return remotes
}

// geoState passes over the state of a namespace that has just lost geo.clusters.
func (in inheritance) geoState() *GeoState {
	if in.namespace == nil || in.namespace.geo == nil {
		return nil
	}
	if clusters, _ := in.nearest(KeyGeoClusters); clusters.text == noneText {
		return nil
	}
	return in.namespace.geo
}

// StoredGeo is Geo, but also returns the state that a namespace still has after it lost geo.clusters.
func (n *Namespace) StoredGeo() *GeoState {
	if n.inherited.namespace == nil {
		return nil
	}
	return n.inherited.namespace.geo
}

// follows reports whether a policy is the same in all of a namespace's clusters. The operator's are
// each cluster's own, and so are stores. The mode and the primary travel apart.
func (k *Key) follows() bool {
	return !k.Operator && !strings.HasPrefix(k.Name, "offload.") && k.Name != KeyGeoMode && k.Name != KeyGeoPrimary
}

// GeoSettings returns the policies that follow: their values, but for defaults, and those that the
// namespace sets itself.
func (n *Namespace) GeoSettings() (settings, own map[string]string) {
	settings, own = map[string]string{}, map[string]string{}
	for i := range table().rows {
		if key := &table().rows[i]; key.follows() {
			v, source := n.inherited.nearest(key.Name)
			if v != table().defaults[key.Name] {
				settings[key.Name] = v.text
			}
			if source == SourceNamespace {
				own[key.Name] = v.text
			}
		}
	}
	return settings, own
}

// SetGeo stores the state that decide makes of a namespace, and sets those policies on it that
// would otherwise differ from the state. Nil removes the state. It may call decide more than once.
func (r *Registry) SetGeo(ctx context.Context, id NamespaceID, decide func(*Namespace) (*GeoState, error)) error {
	return r.change(ctx, func(s *snapshot, _ *headRecord) ([]meta.Op, error) {
		n := s.byID.Get(id)
		if n == nil || n.Deleted {
			return nil, Errorf(ErrNotFound, "the namespace was deleted meanwhile")
		}
		state, err := decide(n)
		if err != nil {
			return nil, err
		}
		record, err := n.record.withGeo(n.inherited, state)
		if err != nil || record.same(n.record) {
			return nil, err
		}
		return []meta.Op{record.put()}, nil
	})
}

// HasGeo reports whether SetGeo would find nothing to change.
func (n *Namespace) HasGeo(state *GeoState) bool {
	record, err := n.record.withGeo(n.inherited, state)
	return err == nil && record.same(n.record)
}

func (r namespaceRecord) same(other *namespaceRecord) bool {
	return bytes.Equal(r.put().Value, other.put().Value)
}

// CreateCopy makes a namespace that another cluster has, in a tenant that allows all of its clusters.
func (r *Registry) CreateCopy(ctx context.Context, scope Scope, from string, state *GeoState) error {
	return r.change(ctx, func(s *snapshot, head *headRecord) ([]meta.Op, error) {
		in, err := s.inheritanceAt(Scope{Tenant: scope.Tenant})
		if err != nil {
			return nil, err
		}
		allowed, _ := in.allowedClusters()
		for _, name := range append(splitList(state.Settings[KeyGeoClusters]), from, state.Self) {
			if !clusterList(allowed).Has(name) {
				return nil, Errorf(ErrNotFound, "tenant %s does not allow cluster %s", scope.Tenant, name)
			}
		}
		if s.live(scope) != nil {
			return nil, Errorf(ErrConflict, "namespace %s already exists", scope)
		}
		bare := r.newNamespace(head.nextID(), scope)
		record, err := bare.withGeo(in, state)
		if err != nil {
			return nil, err
		}
		return r.create(s, scope, record.put(), nil)
	})
}

// withGeo returns the record with a state, and with the policies that make its settings hold.
func (r namespaceRecord) withGeo(in inheritance, state *GeoState) (namespaceRecord, error) {
	policies := map[string]string{}
	maps.Copy(policies, r.Policies)
	if r.Policies, r.Geo = policies, nil; state == nil {
		if in.namespace != nil && in.namespace.geo != nil {
			delete(policies, KeyGeoPrimary) // Or the namespace would be passive when it is next replicated.
		}
		return r, nil
	}
	r.Geo = state.Clone()
	r.Geo.Own = map[string]string{}
	for i := range table().rows {
		key := &table().rows[i]
		text, set := state.Settings[key.Name]
		holds, _ := in.nearest(key.Name)
		switch {
		case key.Name == KeyGeoMode:
			text = state.Mode.String()
		case key.Name == KeyGeoPrimary && state.Primary != "" && holds.text != noneText:
			text = state.Primary
		case !key.follows():
			continue
		case !set:
			text = key.Default
		}
		wanted, err := key.kind.parse(text)
		if err != nil {
			return r, Errorf(ErrInvalid, "%s cannot be %s: %v", key.Name, Quote(text), err)
		}
		if holds != wanted {
			if policies[key.Name] = wanted.text; in.tenantSum(key.Name) == wanted {
				delete(policies, key.Name)
			}
		}
		if own, set := policies[key.Name]; set && key.follows() {
			r.Geo.Own[key.Name] = own
		}
	}
	return r, nil
}
