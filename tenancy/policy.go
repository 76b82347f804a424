package tenancy

import (
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// MaxReplicas bounds ledger.replicas.
	MaxReplicas = 7
	// No operator can lower the roll settings past these: each ledger costs a record in etcd.
	leastLedgerBytes = 64 << 10
	leastLedgerAge   = time.Second
	// mostLedgerBytes keeps an archived segment well under the 2 GiB of Kafka's log format.
	mostLedgerBytes       = 1 << 30
	mostDefaultPartitions = 10_000
	mostAllowedStores     = 64
	topicKeyPrefix        = "topic."
)

// The keys that code outside the table refers to.
const (
	keyReplicas      = "ledger.replicas"
	keyAckQuorum     = "ledger.ack-quorum"
	keyMaxSize       = "ledger.max-size"
	keyMaxAge        = "ledger.max-age"
	keySizeFloor     = "ledger.size-floor"
	keyAgeFloor      = "ledger.age-floor"
	keyRetentionTime = "retention.time"
	keyRetentionSize = "retention.size"
	keyMaxTime       = "retention.max-time"
	keyAutoCreate    = "topics.auto-create"
	keyStore         = "offload.store"
	keyAllowedStores = "offload.allowed-stores"
	keyNamespaces    = "quota.namespaces"
)

// Policy is what holds for a namespace, after inheritance, floors and caps. Sizes, counts and
// durations may be Unlimited. What a topic can override is in TopicSettings.
type Policy struct {
	LedgerReplicas, LedgerAckQuorum int // Zero is auto.
	LedgerMaxBytes                  int64
	LedgerMaxAge                    time.Duration
	RetentionTime                   time.Duration
	RetentionBytes                  int64
	RetentionMaxTime                time.Duration
	AutoCreateTopics                bool
	DefaultPartitions               int32
	RequireIdempotence              bool
	OffloadStore                    string // Empty for none.
	OffloadAfterAge                 time.Duration
	OffloadAfterBytes               int64
	OffloadDeletionLag              time.Duration
	OffloadKeep                     time.Duration
	OffloadParquet                  bool
	OffloadBytesPerSecond           int64  // On each broker.
	OffloadStorageClass             string // Empty for the store's own.

	Quotas                         Quotas
	TenantQuotas                   Quotas // For all namespaces of its tenant together.
	TopicProducers, TopicConsumers int64
	BacklogTTL                     time.Duration
	StorageAction, BacklogAction   Action
	Paused                         bool
	Brokers, Bookies               Placement
	Validate                       Validation
	Geo                            Geo

	bytesFloor, topicBytesFloor int64
	ageFloor, topicAgeFloor     time.Duration
}

// Key is one row of the policy table.
type Key struct {
	Name     string
	Default  string
	Operator bool // Only the cluster's operator may set it.
	Meaning  string

	kind  kind
	apply func(*Policy, value) // Nil where the value is only checked, or belongs to topics.
	quota func(*Quotas) *int64 // Set where the tenant's value caps the sum of its namespaces.
}

// Accepts says in words which values the key takes.
func (k Key) Accepts() string { return k.kind.accepts }

// Keys returns the policy table: Terrace's own keys, then topic.<config> for Kafka's.
func Keys() []Key { return slices.Clone(table().rows) }

type policyTable struct {
	rows     []Key
	byName   map[string]*Key
	defaults map[string]value
}

var table = sync.OnceValue(func() *policyTable {
	t := &policyTable{
		rows:     slices.Concat(ledgerKeys(), topicKeys(), offloadKeys(), quotaKeys(), placementKeys(), schemaKeys(), geoKeys(), kafkaKeys()),
		byName:   map[string]*Key{},
		defaults: map[string]value{},
	}
	for i := range t.rows {
		key := &t.rows[i]
		parsed, err := key.kind.parse(key.Default)
		if err != nil {
			panic("the default of " + key.Name + " is invalid: " + err.Error())
		}
		t.byName[key.Name], t.defaults[key.Name] = key, parsed
	}
	return t
})

func ledgerKeys() []Key {
	size, age := sizeKind(leastLedgerBytes, mostLedgerBytes), timeKind(leastLedgerAge, Unlimited)
	return []Key{{
		Name: keyReplicas, Default: autoText, Operator: true, kind: copiesKind(),
		Meaning: "Copies of each new ledger. `auto` is 1 on one node, and 3 for good once there are three bookies",
		apply:   func(p *Policy, v value) { p.LedgerReplicas = int(v.number) },
	}, {
		Name: keyAckQuorum, Default: autoText, Operator: true, kind: copiesKind(),
		Meaning: "Copies on disk before a record is acknowledged, at most `ledger.replicas`. `auto` is a majority",
		apply:   func(p *Policy, v value) { p.LedgerAckQuorum = int(v.number) },
	}, {
		Name: keyMaxSize, Default: "256MiB", kind: size,
		Meaning: "A ledger is sealed at this size. The default for `segment.bytes`",
		apply:   func(p *Policy, v value) { p.LedgerMaxBytes = v.number },
	}, {
		Name: keyMaxAge, Default: "4h", kind: age,
		Meaning: "A ledger is sealed at this age, on a quiet topic too. The default for `segment.ms`",
		apply:   func(p *Policy, v value) { p.LedgerMaxAge = time.Duration(v.number) },
	}, {
		Name: keySizeFloor, Default: "64KiB", Operator: true, kind: size,
		Meaning: "The least `ledger.max-size`",
		apply:   func(p *Policy, v value) { p.bytesFloor = v.number },
	}, {
		Name: keyAgeFloor, Default: "1s", Operator: true, kind: age,
		Meaning: "The least `ledger.max-age`",
		apply:   func(p *Policy, v value) { p.ageFloor = time.Duration(v.number) },
	}, {
		Name: "ledger.topic-size-floor", Default: "8MiB", Operator: true, kind: size,
		Meaning: "A topic's `segment.bytes` cannot shrink its ledgers below this",
		apply:   func(p *Policy, v value) { p.topicBytesFloor = v.number },
	}, {
		Name: "ledger.topic-age-floor", Default: "10m", Operator: true, kind: age,
		Meaning: "A topic's `segment.ms` cannot shorten the life of its ledgers below this, except while compaction keeps them few",
		apply:   func(p *Policy, v value) { p.topicAgeFloor = time.Duration(v.number) },
	}}
}

func topicKeys() []Key {
	// Retention refuses zero, which some systems read as "no limit" and which would delete everything.
	return []Key{{
		Name: keyRetentionTime, Default: "7d", kind: timeKind(time.Millisecond, Unlimited),
		Meaning: "How long records are kept, across both tiers. The default for `retention.ms`",
		apply:   func(p *Policy, v value) { p.RetentionTime = time.Duration(v.number) },
	}, {
		Name: keyRetentionSize, Default: unlimitedText, kind: sizeKind(1, Unlimited),
		Meaning: "How much each partition keeps, across both tiers. The default for `retention.bytes`",
		apply:   func(p *Policy, v value) { p.RetentionBytes = v.number },
	}, {
		Name: keyMaxTime, Default: unlimitedText, Operator: true, kind: timeKind(time.Millisecond, Unlimited),
		Meaning: "A time to live that no topic setting passes, `cleanup.policy=compact` included. The shortest of all levels holds",
		apply:   func(p *Policy, v value) { p.RetentionMaxTime = time.Duration(v.number) },
	}, {
		Name: keyAutoCreate, Default: "on", kind: switchKind(),
		Meaning: "Create a topic when a client asks for it. Off in the default namespace once another tenant exists, unless set on that namespace",
		apply:   func(p *Policy, v value) { p.AutoCreateTopics = v.number == 1 },
	}, {
		Name: "topics.partitions", Default: "1", kind: countKind(1, mostDefaultPartitions),
		Meaning: "Partitions of a topic that is created without a count",
		apply:   func(p *Policy, v value) { p.DefaultPartitions = int32(v.number) },
	}, {
		Name: "producers.require-idempotence", Default: "off", kind: switchKind(),
		Meaning: "Refuse producers that could write duplicates",
		apply:   func(p *Policy, v value) { p.RequireIdempotence = v.number == 1 },
	}}
}

func offloadKeys() []Key {
	return []Key{{
		Name: keyStore, Default: noneText, kind: storesKind("the name of a store, or none", 1),
		Meaning: "Where sealed ledgers go",
		apply:   func(p *Policy, v value) { p.OffloadStore = strings.Join(storeNames(v.text), "") },
	}, {
		Name: keyAllowedStores, Default: noneText, Operator: true,
		kind:    storesKind("names of stores with commas between, or none", mostAllowedStores),
		Meaning: "Where it lists any, the only stores that `offload.store` can be set to",
	}, {
		Name: "offload.after-age", Default: "0", kind: timeKind(0, Unlimited),
		Meaning: "Offload a sealed ledger at this age",
		apply:   func(p *Policy, v value) { p.OffloadAfterAge = time.Duration(v.number) },
	}, {
		Name: "offload.after-size", Default: unlimitedText, kind: sizeKind(0, Unlimited),
		Meaning: "Offload the oldest sealed ledgers once the namespace holds this much on bookies",
		apply:   func(p *Policy, v value) { p.OffloadAfterBytes = v.number },
	}, {
		Name: "offload.deletion-lag", Default: "4h", kind: timeKind(0, Unlimited),
		Meaning: "How long the bookies keep their copy of an offloaded ledger",
		apply:   func(p *Policy, v value) { p.OffloadDeletionLag = time.Duration(v.number) },
	}, {
		Name: "offload.keep", Default: "0", kind: timeKind(0, Unlimited),
		Meaning: "How long objects stay in the bucket after retention has dropped them from the topic",
		apply:   func(p *Policy, v value) { p.OffloadKeep = time.Duration(v.number) },
	}, {
		Name: "offload.parquet", Default: "off", kind: switchKind(),
		Meaning: "Also write committed records as Parquet",
		apply:   func(p *Policy, v value) { p.OffloadParquet = v.number == 1 },
	}, {
		Name: "offload.rate", Default: "256MiB", Operator: true, kind: sizeKind(leastLedgerBytes, Unlimited),
		Meaning: "Bytes a second that each broker uploads for the namespace",
		apply:   func(p *Policy, v value) { p.OffloadBytesPerSecond = v.number },
	}, {
		Name: "offload.storage-class", Default: noneText, kind: storageClassKind(),
		Meaning: "The S3 storage class of new objects, in place of the store's",
		apply:   func(p *Policy, v value) { p.OffloadStorageClass = strings.Join(storeNames(v.text), "") },
	}}
}

// kafkaKeys makes a key for each topic config that has no key of Terrace's own.
func kafkaKeys() []Key {
	var keys []Key
	for _, config := range topicConfigs {
		if config.policy != "" || config.internal {
			continue
		}
		keys = append(keys, Key{
			Name: topicKeyPrefix + config.name, Default: config.fallback, Meaning: config.effect(),
			kind: kind{config.kind.accepts, func(text string) (value, error) {
				canonical, err := config.kind.parse(config.kind.inUnits(config.name, text))
				return value{text: canonical}, err
			}},
		})
	}
	return keys
}
