package tenancy

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
)

const (
	// MaxGeoClusters bounds the clusters of one namespace.
	MaxGeoClusters     = 8
	mostAllowedRegions = 64
)

// The keys of replication, and the topic config that opts out of it.
const (
	KeyGeoClusters     = "geo.clusters"
	KeyGeoMode         = "geo.mode"
	KeyGeoPrimary      = "geo.primary"
	KeyGeoAllowed      = "geo.allowed-clusters"
	ConfigGeoReplicate = "geo.replicate"
)

// GeoMode says which of a namespace's clusters take writes.
type GeoMode int8

// The modes, in the order of their names in a policy.
const (
	ActivePassive GeoMode = iota
	ActiveActive
)

var geoModeNames = []string{"active-passive", "active-active"}

func (m GeoMode) String() string { return geoModeNames[m] }

// MarshalText returns the mode's name.
func (m GeoMode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads a mode's name.
func (m *GeoMode) UnmarshalText(text []byte) error {
	v, err := wordKind(geoModeNames).parse(string(text))
	*m = GeoMode(v.number)
	return err
}

// ClusterList is names of clusters, sorted, with commas between. It is text so that it can be compared.
type ClusterList string

// Names returns nil for the empty list.
func (l ClusterList) Names() []string { return splitList(string(l)) }

// Has allocates nothing.
func (l ClusterList) Has(cluster string) bool {
	for name := range strings.SplitSeq(string(l), ",") {
		if name == cluster && name != "" {
			return true
		}
	}
	return false
}

func clusterList(v value) ClusterList {
	if v.text == noneText {
		return ""
	}
	return ClusterList(v.text)
}

// Geo is a namespace's replication policy.
type Geo struct {
	Clusters        ClusterList
	AllowedClusters ClusterList
	Mode            GeoMode
	Primary         string // Empty until it is set, or replication has begun.
	BytesPerSecond  int64  // To each other cluster, from all brokers together.
	OriginHeader    bool
}

// Shares reports whether the namespace may be replicated to or from a cluster.
func (g *Geo) Shares(cluster string) bool {
	return g.Clusters.Has(cluster) && g.AllowedClusters.Has(cluster)
}

// OriginOf returns the number by which entries name the cluster that first took them. It is never
// zero, and the clusters of one namespace have different ones.
func OriginOf(cluster string) uint32 {
	return max(crc32.Checksum([]byte(cluster), crc32.MakeTable(crc32.Castagnoli)), 1)
}

func geoKeys() []Key {
	return []Key{{
		Name: KeyGeoClusters, Default: noneText, kind: clustersKind(MaxGeoClusters),
		Meaning: "The clusters that have the namespace, this one included",
		apply:   func(p *Policy, v value) { p.Geo.Clusters = clusterList(v) },
	}, {
		Name: KeyGeoMode, Default: ActivePassive.String(), kind: wordKind(geoModeNames),
		Meaning: "Whether one of those clusters takes writes, or all do. It is fixed while the namespace is replicated",
		apply:   func(p *Policy, v value) { p.Geo.Mode = GeoMode(v.number) },
	}, {
		Name: KeyGeoPrimary, Default: noneText, kind: clustersKind(1),
		Meaning: "The cluster that takes writes in `active-passive`. Without it, the one where `geo.clusters` is set. `terrace geo promote` moves it",
		apply:   func(p *Policy, v value) { p.Geo.Primary = string(clusterList(v)) },
	}, {
		Name: "geo.origin-header", Default: "off", kind: switchKind(),
		Meaning: "In `active-active`, give each record from another cluster a header with that cluster's name",
		apply:   func(p *Policy, v value) { p.Geo.OriginHeader = v.number == 1 },
	}, {
		Name: "geo.rate", Default: unlimitedText, Operator: true, kind: sizeKind(1<<10, Unlimited),
		Meaning: "Bytes a second that the namespace sends to each other cluster, from all brokers together",
		apply:   func(p *Policy, v value) { p.Geo.BytesPerSecond = v.number },
	}, {
		Name: KeyGeoAllowed, Default: noneText, Operator: true, kind: clustersKind(mostAllowedRegions),
		Meaning: "The only clusters that `geo.clusters` can name and, where it lists any, the only regions that `offload.store` can be in. " +
			"A namespace's list can only narrow its tenant's",
		apply: func(p *Policy, v value) { p.Geo.AllowedClusters = clusterList(v) },
	}}
}

// ParseCluster checks the name of a cluster or a region as typed, and folds its capitals.
func ParseCluster(name string) (string, error) {
	if !validName(name) {
		return "", badName("cluster", name)
	}
	if fold(name) == noneText {
		return "", Errorf(ErrInvalid, "a cluster cannot be called none, which in a policy means no cluster")
	}
	return fold(name), nil
}

func clustersKind(most int) kind {
	accepts := fmt.Sprintf("up to %d names of clusters with commas between, or none", most)
	if most == 1 {
		accepts = "the name of a cluster, or none"
	}
	return kind{accepts, func(text string) (v value, err error) {
		if strings.EqualFold(text, noneText) {
			return value{text: noneText}, nil
		}
		names := splitList(text)
		for i, name := range names {
			if names[i], err = ParseCluster(name); err != nil {
				return value{}, err
			}
		}
		slices.Sort(names)
		if names = slices.Compact(names); len(names) == 0 || len(names) > most {
			return value{}, errors.New("it takes " + accepts)
		}
		return value{text: strings.Join(names, ",")}, nil
	}}
}

// allowedClusters is the nearest list, less what the tenant's lacks.
func (in inheritance) allowedClusters() (value, Source) {
	own, source := in.nearest(KeyGeoAllowed)
	above := in.tenantSum(KeyGeoAllowed)
	if above.text == noneText || own.text == noneText {
		return own, source
	}
	names := slices.DeleteFunc(splitList(own.text), func(name string) bool { return !clusterList(above).Has(name) })
	switch narrowed := strings.Join(names, ","); narrowed {
	case own.text:
		return own, source
	case "":
		return value{text: noneText}, SourceTenant
	default:
		return value{text: narrowed}, SourceTenant
	}
}

// checkNewGeo judges one key that is being set. A list that the operator narrows later is not
// refused: the clusters that fall outside it get nothing more.
func (r *Registry) checkNewGeo(in inheritance, key string) error {
	asked, _ := in.nearest(key)
	listed, _ := in.nearest(KeyGeoClusters)
	clusters, state := clusterList(listed), in.geoState()
	switch {
	case clusters == "":
	case key == KeyGeoClusters:
		return r.checkClusters(in, clusters)
	case key == KeyGeoMode && state != nil && GeoMode(asked.number) != state.Mode:
		return Errorf(ErrInvalid, "%s cannot change while the namespace is replicated: its copies are %s. Make a new namespace in the other mode", key, state.Mode)
	case key == KeyGeoPrimary && state != nil && state.Mode == ActivePassive && asked.text != state.Primary:
		return Errorf(ErrInvalid, "%s cannot be %s while the namespace is replicated: the primary is %s, and `terrace geo promote` moves it", key, asked.text, state.Primary)
	case key == KeyGeoPrimary && asked.text != noneText && !clusters.Has(asked.text):
		return Errorf(ErrInvalid, "%s cannot be %s, which is not among %s (%s)", key, asked.text, KeyGeoClusters, clusters)
	}
	return nil
}

func (r *Registry) checkClusters(in inheritance, clusters ClusterList) error {
	self := r.options.ClusterName
	if self != "" && !clusters.Has(self) {
		return Errorf(ErrInvalid, "%s must include this cluster, %s: to stop replicating here, unset it", KeyGeoClusters, self)
	}
	allowed, _ := in.allowedClusters()
	origins := map[uint32]string{}
	for _, name := range clusters.Names() {
		if !clusterList(allowed).Has(name) {
			return Errorf(ErrInvalid, "%s cannot name %s, since %s is %s: have the operator add it with `terrace tenant set`",
				KeyGeoClusters, name, KeyGeoAllowed, allowed.text)
		}
		if other, taken := origins[OriginOf(name)]; taken {
			return Errorf(ErrInvalid, "%s cannot name both %s and %s, whose names have the same checksum", KeyGeoClusters, other, name)
		}
		origins[OriginOf(name)] = name
	}
	return in.checkLeaving(clusters)
}

// checkLeaving refuses a list that would leave no cluster to take writes.
func (in inheritance) checkLeaving(clusters ClusterList) error {
	if len(clusters.Names()) <= 1 {
		return nil // The namespace is no longer replicated.
	}
	if state := in.geoState(); state != nil && state.Successor != "" && !clusters.Has(state.Successor) {
		return Errorf(ErrInvalid, "%s cannot leave out %s, which is taking over: let that finish, or take the namespace back with `terrace geo promote --force`",
			KeyGeoClusters, state.Successor)
	}
	primary, _ := in.resolve(KeyGeoPrimary)
	mode, _ := in.resolve(KeyGeoMode)
	if GeoMode(mode.number) == ActivePassive && primary.text != noneText && !clusters.Has(primary.text) {
		return Errorf(ErrInvalid, "%s cannot leave out the primary, %s: first move that with `terrace geo promote`", KeyGeoClusters, primary.text)
	}
	return nil
}

// checkMembers judges a change in a replicated namespace's clusters, at whichever level it is made.
// One joins only if all that stay allow it, or the least careful would pass the others' data on.
func (in inheritance) checkMembers() error {
	state := in.geoState()
	if state == nil {
		return nil
	}
	listed, _ := in.nearest(KeyGeoClusters)
	clusters, before := clusterList(listed), ClusterList(state.Settings[KeyGeoClusters])
	if clusters == before {
		return nil
	}
	for _, name := range clusters.Names() {
		for _, other := range clusters.Names() {
			if allowed := state.Peers[other].Allowed; allowed != "" && !before.Has(name) && !allowed.Has(name) {
				return Errorf(ErrInvalid, "%s cannot name %s, since %s is %s in cluster %s: have the operator there add it with `terrace tenant set`",
					KeyGeoClusters, name, KeyGeoAllowed, allowed, other)
			}
		}
	}
	return in.checkLeaving(clusters)
}
