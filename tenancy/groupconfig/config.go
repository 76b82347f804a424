// Package groupconfig keeps Kafka's group configs, and Terrace's own, for the groups of all
// namespaces. A config may be set before its group exists, and outlives it, as in Kafka.
//
// A change is durable in the metadata store when its call returns nil, and shows in that call's
// Registry. Other nodes follow by a watch. A Registry is safe for concurrent use.
//
// The package is part of the Terrace server, and is not offered to other programs.
package groupconfig

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/terrace/terrace/tenancy"
)

// Errors that callers branch on.
var (
	ErrInvalid = errors.New("invalid group config")
	ErrFull    = errors.New("no room for the group's configs")
)

// FromGroup is the source of a value that is set on the group, numbered as in DescribeConfigs.
const FromGroup tenancy.ConfigSource = 8

// Config is what holds for one group. It is shared: do not change it.
type Config struct {
	Consumer, Share Timing
	// Exclusive keeps a second member out of a classic or a consumer group.
	Exclusive bool

	// The rest is for share groups.
	LockDuration    time.Duration
	DeliveryLimit   int16
	MaxRecordLocks  int // For each partition.
	Reset           Reset
	ReadCommitted   bool
	Renew           bool   // Whether consumers may renew a lock.
	DeadLetterTopic string // Empty is none.
	DeadLetterCopy  bool   // Whether a dead letter has the record's key and value.
	RedeliveryDelay time.Duration
	OrderByKey      bool
}

// Timing is how a coordinator watches the members of one type of group.
type Timing struct {
	SessionTimeout, HeartbeatInterval time.Duration
}

// Reset says where a share group starts on a partition that is new to it.
type Reset struct {
	Kind ResetKind
	Back time.Duration // From the present, with ResetByDuration.
}

// ResetKind is a strategy of share.auto.offset.reset.
type ResetKind int8

// The strategies that Kafka has for share groups.
const (
	ResetLatest ResetKind = iota
	ResetEarliest
	ResetByDuration
)

var defaults = func() *Config {
	c := new(Config)
	for _, k := range keys {
		k.kind.parse(c, k.fallback)
	}
	return c
}()

// Defaults returns the Config of a group on which nothing is set.
func Defaults() *Config { return defaults }

// Parse checks a group's own values as Kafka does, and returns what holds with them. Its errors are ErrInvalid.
func Parse(values map[string]string) (*Config, error) {
	c, _, err := parse(values)
	return c, err
}

// parse also returns the values as Kafka describes them. After an error it has still taken in the good ones.
func parse(values map[string]string) (_ *Config, canonical map[string]string, failure error) {
	c, canonical := *defaults, make(map[string]string, len(values))
	fail := func(format string, args ...any) {
		if failure == nil {
			failure = tenancy.Errorf(ErrInvalid, format, args...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		k, text := find(name), strings.TrimSpace(values[name])
		switch {
		case k == nil && failure != nil:
		case k == nil:
			fail("unknown group config %s%s", tenancy.Quote(name), tenancy.DidYouMean(name, names()))
		case len(text) > maxValueBytes:
			fail("the value of group config %s is longer than %d bytes", name, maxValueBytes)
		default:
			var valid bool
			if canonical[name], valid = k.kind.parse(&c, text); !valid {
				fail("group config %s cannot be %s: it takes %s", name, tenancy.Quote(text), k.kind.accepts)
			}
		}
	}
	for _, protocol := range []string{"consumer", "share", "streams"} {
		session, heartbeat := protocol+".session.timeout.ms", protocol+".heartbeat.interval.ms"
		if timeout, interval := numberIn(canonical, session), numberIn(canonical, heartbeat); timeout <= interval {
			fail("%s (%d) must be more than %s (%d)", session, timeout, heartbeat, interval)
		}
	}
	return &c, canonical, failure
}

// IsList reports whether a config takes a list, to which items can be added.
func IsList(name string) bool {
	k := find(name)
	return k != nil && k.kind.typ == tenancy.TypeList
}

// Describe returns the rows of Kafka's DescribeConfigs for a group that has the given values.
func Describe(values map[string]string) (rows []tenancy.TopicConfig) {
	for _, k := range keys {
		own, set := values[k.name]
		if k.internal && !set {
			continue
		}
		row := tenancy.TopicConfig{
			Name: k.name, Value: k.fallback, Source: tenancy.ConfigFromDefault, Type: k.kind.typ, Documentation: k.effect(),
			Synonyms: []tenancy.ConfigSynonym{{Name: k.synonym(), Value: k.fallback, Source: tenancy.ConfigFromDefault}},
		}
		if set {
			row.Value, row.Source = own, FromGroup
			row.Synonyms = slices.Insert(row.Synonyms, 0, tenancy.ConfigSynonym{Name: k.name, Value: own, Source: FromGroup})
		}
		rows = append(rows, row)
	}
	return rows
}

// BrokerConfigs returns the defaults and bounds of the configs that have an effect, under the
// names of the broker configs that hold them in Kafka. All are integers.
func BrokerConfigs() map[string]string {
	configs := map[string]string{}
	for _, k := range keys {
		if k.broker && k.meaning != "" {
			protocol, rest, _ := strings.Cut(k.name, ".")
			configs[k.synonym()] = k.fallback
			configs["group."+protocol+".min."+rest] = fmt.Sprint(k.kind.least)
			configs["group."+protocol+".max."+rest] = fmt.Sprint(k.kind.most)
		}
	}
	return configs
}
