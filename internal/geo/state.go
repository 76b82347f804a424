package geo

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/terrace/terrace/tenancy"
)

const (
	// maxSlots bounds the clusters that have ever had one namespace. Slot 0 is for the time before it was replicated.
	maxSlots = 127
	// maxSettingsBytes bounds what another cluster can have stored in a namespace's record.
	maxSettingsBytes = 16 << 10
	maxAllowedBytes  = 8 << 10
)

// errNotShared is the one answer about a namespace that is missing, or that is not the caller's to know of.
var errNotShared = errors.New("no such namespace is shared with the caller: the tenant must exist in both clusters and have all of the namespace's in " +
	tenancy.KeyGeoAllowed + ", and a namespace that exists in both must have both in " + tenancy.KeyGeoClusters)

// A view is what the decisions here need of a namespace.
type view struct {
	self          string
	state         *tenancy.GeoState // As it is stored.
	policy        tenancy.Geo
	settings, own map[string]string
	// fresh is what a new lineage or term is named by.
	fresh uuid.UUID
}

func viewOf(self string, n *tenancy.Namespace) view {
	v := view{self: self, state: n.StoredGeo(), policy: n.Policy.Geo, fresh: uuid.New()}
	v.settings, v.own = n.GeoSettings()
	return v
}

// replicated reports whether a policy names this cluster and another.
func replicated(self string, policy tenancy.Geo) bool {
	return policy.Clusters.Has(self) && string(policy.Clusters) != self
}

// settle returns the state that goes with the namespace's policies, or nil if it is not replicated.
func (v view) settle() *tenancy.GeoState {
	if !replicated(v.self, v.policy) {
		return nil
	}
	s := &tenancy.GeoState{Self: v.self, GeoShared: tenancy.GeoShared{Lineage: v.fresh, Mode: v.policy.Mode}}
	if v.state != nil {
		s = v.state.Clone()
	} else if s.Mode == tenancy.ActivePassive {
		if s.Primary = v.policy.Primary; !v.policy.Clusters.Has(s.Primary) {
			s.Primary = v.self
		}
	}
	if s.Primary == v.self && s.Term.Number == 0 {
		s.Term = nextTerm(s.Term, 1, v.fresh)
	}
	if v.edited(s) {
		s.Settings, s.Version, s.Author = v.settings, s.Version+1, v.self
	}
	return tidy(s)
}

// edited reports whether this cluster's settings are to become everyone's. What a tenant or a cluster
// passes down counts only where the settings were last written: elsewhere an operator's shorter
// retention would delete the other clusters' data.
func (v view) edited(s *tenancy.GeoState) bool {
	if maps.Equal(v.settings, s.Settings) {
		return false
	}
	return s.Version == 0 || s.Author == v.self || !maps.Equal(v.own, s.Own) || v.policy.Clusters != clustersOf(s.GeoShared)
}

func nextTerm(term tenancy.Term, step int64, fresh uuid.UUID) tenancy.Term {
	return tenancy.Term{Number: term.Number + step, ID: uint64(fresh.ID())}
}

func clustersOf(s tenancy.GeoShared) tenancy.ClusterList {
	return tenancy.ClusterList(s.Settings[tenancy.KeyGeoClusters])
}

// tidy forgets the clusters that are no longer listed, and numbers those that are new. A successor
// stays, since it may have become the primary unheard.
func tidy(s *tenancy.GeoState) *tenancy.GeoState {
	listed := clustersOf(s.GeoShared)
	unlisted := func(name string) bool { return name == s.Self || !listed.Has(name) }
	s.Joined, s.Left = slices.DeleteFunc(s.Joined, unlisted), slices.DeleteFunc(s.Left, unlisted)
	maps.DeleteFunc(s.Peers, func(name string, _ tenancy.GeoPeer) bool { return unlisted(name) })
	s.Claiming = s.Claiming && s.Primary != s.Self
	if s.Slots == nil {
		s.Slots = map[string]int{}
	}
	for _, name := range listed.Names() {
		giveSlot(s.Slots, name, int(tenancy.OriginOf(name)%maxSlots)+1)
	}
	return s
}

// giveSlot takes the first free one from a number that depends on the name alone, so that clusters
// which have not yet met almost always agree.
func giveSlot(slots map[string]int, name string, wanted int) {
	if slots[name] != 0 || len(slots) >= maxSlots {
		return
	}
	for taken := slices.Collect(maps.Values(slots)); slices.Contains(taken, wanted); {
		wanted = wanted%maxSlots + 1
	}
	slots[name] = wanted
}

// A greeting is what a cluster says of itself, in each request about a namespace and in each reply.
type greeting struct {
	Shared tenancy.GeoShared `json:"shared"`
	tenancy.GeoPeer
}

// check refuses what no cluster of this namespace would say.
func (g greeting) check(self, from string) error {
	s, size := g.Shared, 0
	for key, value := range s.Settings {
		size += len(key) + len(value)
	}
	names := append(slices.Collect(maps.Keys(s.Slots)), s.Author, cmp.Or(s.Primary, self))
	misnamed := slices.ContainsFunc(names, func(name string) bool {
		folded, err := tenancy.ParseCluster(name)
		return err != nil || folded != name
	})
	misnumbered := slices.ContainsFunc(slices.Collect(maps.Values(s.Slots)), func(slot int) bool { return slot < 1 || slot > maxSlots })
	listed := clustersOf(s)
	if misnamed || misnumbered || size > maxSettingsBytes || len(g.Allowed) > maxAllowedBytes || len(s.Slots) > maxSlots ||
		!listed.Has(self) || !listed.Has(from) || (s.Primary == "") != (s.Mode == tenancy.ActiveActive) {
		return tenancy.Errorf(tenancy.ErrInvalid, "the namespace's description from cluster %s is malformed", from)
	}
	return nil
}

// merge returns the state that follows from hearing another cluster. Clusters that go on hearing
// each other end with the same shared state, whatever the order.
func merge(ours *tenancy.GeoState, from string, heard greeting) (*tenancy.GeoState, error) {
	if err := heard.check(ours.Self, from); err != nil {
		return nil, err
	}
	s, theirs := ours.Clone(), heard.Shared
	if theirs.Lineage != s.Lineage {
		if err := checkAlike(ours, from, theirs); err != nil {
			return nil, err
		}
	}
	older := bytes.Compare(s.Lineage[:], theirs.Lineage[:])
	slots, others := s.Slots, theirs.Slots
	if cmp.Or(cmp.Compare(theirs.Version, s.Version), cmp.Compare(theirs.Author, s.Author), older) > 0 {
		s.Settings, s.Version, s.Author = maps.Clone(theirs.Settings), theirs.Version, theirs.Author
		slots, others = theirs.Slots, s.Slots
	}
	s.Slots = map[string]int{}
	for _, source := range []map[string]int{slots, others} {
		for _, name := range slices.Sorted(maps.Keys(source)) {
			giveSlot(s.Slots, name, source[name])
		}
	}
	if older > 0 {
		s.Lineage = theirs.Lineage
	}
	if theirs.Term.After(s.Term) {
		s.Term, s.Primary, s.Successor, s.Claiming = theirs.Term, theirs.Primary, "", false
	}
	return tidy(joined(s, from, heard.GeoPeer)), nil
}

func joined(s *tenancy.GeoState, remote string, peer tenancy.GeoPeer) *tenancy.GeoState {
	s.Joined = with(s.Joined, remote)
	s.Left = slices.DeleteFunc(s.Left, func(name string) bool { return name == remote })
	if s.Peers == nil {
		s.Peers = map[string]tenancy.GeoPeer{}
	}
	s.Peers[remote] = peer
	return s
}

func with(names []string, name string) []string {
	return slices.Compact(slices.Sorted(slices.Values(append(names, name))))
}

// checkAlike lets two namespaces that were made apart become one only if neither changes the other,
// since a shorter retention, or another primary, would take data away.
func checkAlike(ours *tenancy.GeoState, from string, theirs tenancy.GeoShared) error {
	differs := func(key, here, there string) error {
		return tenancy.Errorf(tenancy.ErrConflict, "the namespace was made apart in each cluster, and %s is %s in %s and %s in %s: "+
			"make them equal, if need be by unsetting %s on one side and setting both keys at once",
			key, cmp.Or(here, "the default"), ours.Self, cmp.Or(there, "the default"), from, tenancy.KeyGeoClusters)
	}
	switch {
	case ours.Mode != theirs.Mode:
		return differs(tenancy.KeyGeoMode, ours.Mode.String(), theirs.Mode.String())
	case ours.Primary != theirs.Primary:
		return differs(tenancy.KeyGeoPrimary, ours.Primary, theirs.Primary)
	}
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(ours.Settings)), slices.Sorted(maps.Keys(theirs.Settings))) {
		if ours.Settings[key] != theirs.Settings[key] {
			return differs(key, ours.Settings[key], theirs.Settings[key])
		}
	}
	return nil
}

// copyOf returns the first state of a namespace that another cluster offers. Those that have joined
// already are never offered it, since one of them may have deleted it.
func copyOf(self, from string, heard greeting, alreadyJoined []string) (*tenancy.GeoState, error) {
	if err := heard.check(self, from); err != nil {
		return nil, err
	}
	s := (&tenancy.GeoState{GeoShared: heard.Shared, Self: self, Joined: alreadyJoined}).Clone()
	return tidy(joined(s, from, heard.GeoPeer)), nil
}

// left returns the state in which a cluster that had joined no longer counts.
func left(ours *tenancy.GeoState, remote string) *tenancy.GeoState {
	s := ours.Clone()
	if slices.Contains(s.Joined, remote) {
		s.Left = with(s.Left, remote)
	}
	s.Claiming = s.Claiming && s.Primary != remote
	return s
}

// yield returns the state in which the primary refuses writes, so that a successor can take over.
func yield(ours *tenancy.GeoState, successor string, term tenancy.Term) (*tenancy.GeoState, error) {
	switch {
	case ours.Primary != ours.Self || ours.Term != term:
		return nil, tenancy.Errorf(tenancy.ErrConflict, "cluster %s is no longer the primary of term %d", ours.Self, term.Number)
	case ours.Successor != "" && ours.Successor != successor:
		return nil, tenancy.Errorf(tenancy.ErrConflict, "cluster %s is handing over to %s already", ours.Self, ours.Successor)
	}
	s := ours.Clone()
	s.Successor = successor
	return s, nil
}

// promoted returns the state in which this cluster is the primary of a new term.
func promoted(ours *tenancy.GeoState, fresh uuid.UUID) *tenancy.GeoState {
	step := int64(1)
	if ours.Successor != "" { // The successor may have taken the next number, unheard.
		step = 2
	}
	s := ours.Clone()
	s.Term, s.Primary, s.Successor, s.Claiming = nextTerm(s.Term, step, fresh), s.Self, "", false
	return s
}
