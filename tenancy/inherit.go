package tenancy

import (
	"fmt"
	"strings"
)

// Source says where the value of a policy comes from.
type Source string

// The levels of inheritance. A value that a floor, a cap or routing overrides has that as its source.
const (
	SourceDefault   Source = "default"
	SourceCluster   Source = "cluster"
	SourceTenant    Source = "tenant"
	SourceNamespace Source = "namespace"
	SourceRouting   Source = "default route"
)

// Setting is the value that a policy has in some scope.
type Setting struct {
	Key, Value string
	Source     Source
	Operator   bool
}

// layer is the policies that one scope sets. It is immutable, so equal pointers are equal layers.
type layer struct {
	values map[string]value
	geo    *GeoState // Only a namespace's has one.
}

// parseLayer passes over keys of other releases. It refuses a value that it cannot read, since
// falling back to the default retention could delete data.
func parseLayer(stored map[string]string) (*layer, error) {
	l := &layer{values: make(map[string]value, len(stored))}
	for name, text := range stored {
		if key, known := table().byName[name]; known {
			v, err := key.kind.parse(text)
			if err != nil {
				return nil, fmt.Errorf("policy %s is %s: %w", name, Quote(text), err)
			}
			l.values[name] = v
		}
	}
	return l, nil
}

func (l *layer) get(key string) (value, bool) {
	if l == nil {
		return value{}, false
	}
	v, set := l.values[key]
	return v, set
}

// inheritance is all that a scope's policies depend on. Levels below the scope are nil.
type inheritance struct {
	cluster, tenant, namespace *layer
	catchesStrays              bool // It is the default namespace, and another tenant exists.
}

type level struct {
	layer  *layer
	source Source
}

func (in inheritance) nearestFirst() [3]level {
	return [3]level{{in.namespace, SourceNamespace}, {in.tenant, SourceTenant}, {in.cluster, SourceCluster}}
}

// nearest returns the value of the nearest level that sets the key.
func (in inheritance) nearest(key string) (value, Source) {
	for _, l := range in.nearestFirst() {
		if v, set := l.layer.get(key); set {
			return v, l.source
		}
	}
	return table().defaults[key], SourceDefault
}

// floorOf names the operator's floor under each roll setting.
var floorOf = map[string]string{keyMaxSize: keySizeFloor, keyMaxAge: keyAgeFloor}

// resolve returns the value that holds: the nearest, unless something overrides it.
func (in inheritance) resolve(key string) (value, Source) {
	v, source := in.nearest(key)
	switch key {
	case keyMaxSize, keyMaxAge:
		if floor, _ := in.nearest(floorOf[key]); v.number < floor.number {
			return floor, Source(floorOf[key])
		}
	case keyRetentionTime:
		if limit, _ := in.resolve(keyMaxTime); v.number > limit.number {
			return limit, keyMaxTime
		}
	case keyMaxTime:
		for _, l := range in.nearestFirst() {
			if above, set := l.layer.get(key); set && above.number < v.number {
				v, source = above, l.source
			}
		}
	case keyPaused:
		for _, l := range in.nearestFirst() {
			if above, _ := l.layer.get(key); above.number == 1 {
				return above, l.source
			}
		}
	case KeyGeoAllowed:
		return in.allowedClusters()
	case KeyGeoMode:
		if state := in.geoState(); state != nil && state.Mode != GeoMode(v.number) {
			return value{state.Mode.String(), int64(state.Mode)}, SourceGeo
		}
	case KeyGeoPrimary:
		if state := in.geoState(); state != nil && state.Primary != "" && state.Primary != v.text {
			return value{text: state.Primary}, SourceGeo
		}
	case keyAutoCreate:
		if in.catchesStrays && source != SourceNamespace && v.number == 1 {
			return value{text: "off"}, SourceRouting
		}
	}
	if table().byName[key].quota != nil {
		if sum := in.tenantSum(key); sum.number != Auto && sum.number < v.number {
			return sum, SourceTenant
		}
	}
	return v, source
}

// tenantSum is the tenant's value of a quota. It is inherited like any other, or a tenant could
// multiply its share by making namespaces.
func (in inheritance) tenantSum(key string) value {
	in.namespace = nil
	v, _ := in.nearest(key)
	return v
}

func (in inheritance) policy() Policy {
	var p Policy
	for i := range table().rows {
		key := &table().rows[i]
		if key.apply != nil {
			v, _ := in.resolve(key.Name)
			key.apply(&p, v)
		}
		if key.quota != nil {
			*key.quota(&p.TenantQuotas) = in.tenantSum(key.Name).number
		}
	}
	return p
}

func (in inheritance) topicDefaults() map[string]string {
	defaults := map[string]string{}
	for _, l := range []*layer{in.cluster, in.tenant, in.namespace} {
		if l == nil {
			continue
		}
		for key, v := range l.values {
			if config, found := strings.CutPrefix(key, topicKeyPrefix); found {
				defaults[config] = v.text
			}
		}
	}
	return defaults
}

func (in inheritance) settings() []Setting {
	settings := make([]Setting, len(table().rows))
	for i, key := range table().rows {
		v, source := in.resolve(key.Name)
		settings[i] = Setting{Key: key.Name, Value: v.text, Source: source, Operator: key.Operator}
	}
	return settings
}
