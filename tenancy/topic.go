package tenancy

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// TopicSettings is what holds for one topic. Sizes and durations may be Unlimited.
type TopicSettings struct {
	Delete, Compact      bool // Retention applies only with Delete.
	RetentionTime        time.Duration
	RetentionBytes       int64 // For each partition.
	LedgerMaxBytes       int64
	LedgerMaxAge         time.Duration
	MaxMessageBytes      int
	LogAppendTime        bool
	TimestampBeforeMaxMs int64
	TimestampAfterMaxMs  int64
	Compression          string // producer, uncompressed, gzip, snappy, lz4 or zstd.
	CompressionLevel     int    // For the codec in Compression, if that has levels.
	MaxDecompressedBytes int
	Compaction           Compaction // Zero without Compact.
	Validate             Validation
	Local                bool // It has opted out of replication.
}

// Compaction is how a topic is compacted. Durations may be Unlimited.
type Compaction struct {
	DeleteRetention, MinLag, MaxLag time.Duration
	MinDirtyRatio                   float64
	// SealAge is when the topic wants its open ledger to become compactable. It ignores
	// ledger.topic-age-floor, and so holds only while compaction keeps the ledgers few.
	SealAge time.Duration
}

// TopicSettings resolves a topic's validated configs: its own value, else the namespace's, the
// tenant's or the cluster's. Floors and retention.max-time are applied. That limit turns Delete on
// for a compacted topic too, so internal topics must not take their retention from here.
func (n *Namespace) TopicSettings(configs map[string]string) TopicSettings {
	text := func(name string) string { return n.topicValue(configs, name) }
	number := func(name string) int64 { return toNumber(text(name)) }
	p := &n.Policy
	s := TopicSettings{
		Delete:               strings.Contains(text("cleanup.policy"), "delete"),
		Compact:              strings.Contains(text("cleanup.policy"), "compact"),
		RetentionTime:        p.RetentionTime,
		RetentionBytes:       p.RetentionBytes,
		LedgerMaxBytes:       p.LedgerMaxBytes,
		LedgerMaxAge:         p.LedgerMaxAge,
		MaxMessageBytes:      int(number("max.message.bytes")),
		LogAppendTime:        text("message.timestamp.type") == "LogAppendTime",
		TimestampBeforeMaxMs: number("message.timestamp.before.max.ms"),
		TimestampAfterMaxMs:  number("message.timestamp.after.max.ms"),
		Compression:          text("compression.type"),
		MaxDecompressedBytes: int(number("max.decompressed.message.bytes")),
		Validate:             n.validation(configs),
		Local:                !Replicates(configs),
	}
	if level, hasLevels := findTopicConfig("compression." + s.Compression + ".level"); hasLevels {
		s.CompressionLevel = int(number(level.name))
	}
	if own, set := configs["retention.ms"]; set {
		s.RetentionTime = fromMs(toNumber(own))
	}
	if own, set := configs["retention.bytes"]; set {
		if s.RetentionBytes = toNumber(own); s.RetentionBytes < 0 {
			s.RetentionBytes = Unlimited
		}
	}
	// A floor above the namespace's own setting would make asking for less give more.
	if own, set := configs["segment.bytes"]; set {
		floor := max(p.bytesFloor, min(p.topicBytesFloor, p.LedgerMaxBytes))
		s.LedgerMaxBytes = min(max(toNumber(own), floor), mostLedgerBytes)
	}
	if own, set := configs["segment.ms"]; set {
		s.LedgerMaxAge = max(fromMs(toNumber(own)), p.ageFloor, min(p.topicAgeFloor, p.LedgerMaxAge))
	}
	if s.Compact {
		s.Compaction = n.compaction(configs)
	}
	if !s.Delete {
		s.RetentionTime, s.RetentionBytes = Unlimited, Unlimited
	}
	if p.RetentionMaxTime > 0 && p.RetentionMaxTime < s.RetentionTime {
		s.Delete, s.RetentionTime = true, p.RetentionMaxTime
	}
	return s
}

func (n *Namespace) compaction(configs map[string]string) Compaction {
	span := func(name string) time.Duration { return fromMs(toNumber(n.topicValue(configs, name))) }
	c := Compaction{
		DeleteRetention: span("delete.retention.ms"), MinLag: span("min.compaction.lag.ms"), MaxLag: span("max.compaction.lag.ms"),
	}
	c.MinDirtyRatio, _ = strconv.ParseFloat(n.topicValue(configs, "min.cleanable.dirty.ratio"), 64) // It was validated.
	c.SealAge = max(min(c.MaxLag, fromMs(toNumber(configs["segment.ms"]))), n.Policy.ageFloor)
	return c
}

// topicValue resolves a config that has no policy of Terrace's own.
func (n *Namespace) topicValue(configs map[string]string, name string) string {
	if own, set := configs[name]; set {
		return strings.TrimSpace(own)
	}
	if inherited, set := n.topicDefaults[name]; set {
		return inherited
	}
	config, _ := findTopicConfig(name)
	return config.fallback
}

// toNumber reads a validated number. Anything else counts as no limit, which deletes nothing.
func toNumber(text string) int64 {
	number, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return Unlimited
	}
	return number
}

func fromMs(ms int64) time.Duration {
	if ms < 0 || ms > int64(Unlimited/time.Millisecond) {
		return Unlimited
	}
	return time.Duration(ms) * time.Millisecond
}

func toMs(d time.Duration, unlimited int64) int64 {
	if d == Unlimited {
		return unlimited
	}
	return d.Milliseconds()
}

// ConfigSource says where a topic config comes from, numbered as in Kafka's DescribeConfigs.
type ConfigSource int8

// A policy, at whichever level it is set, is what Kafka calls a cluster-wide dynamic default.
const (
	ConfigFromTopic   ConfigSource = 1
	ConfigFromPolicy  ConfigSource = 3
	ConfigFromDefault ConfigSource = 5
)

// TopicConfig is one row of Kafka's DescribeConfigs for a topic.
type TopicConfig struct {
	Name, Value   string
	Source        ConfigSource
	Type          ConfigType
	Synonyms      []ConfigSynonym // The one that holds comes first.
	BrokerName    string          // The broker config that gives its default in Kafka, if any.
	Documentation string
}

// ConfigSynonym is one level at which a config has a value.
type ConfigSynonym struct {
	Name, Value string
	Source      ConfigSource
}

// DescribeTopicConfigs lists every Kafka topic config, sorted by name. A topic's own value is shown
// as it was set, even where a floor or a cap overrides it, so that declarative tools see no drift.
func (n *Namespace) DescribeTopicConfigs(configs map[string]string) []TopicConfig {
	described := make([]TopicConfig, 0, len(topicConfigs))
	for _, config := range allTopicConfigs {
		own, set := configs[config.name]
		if config.internal && !set {
			continue
		}
		row := n.describeDefault(config)
		if set {
			if canonical, err := config.kind.parse(own); err == nil {
				own = canonical
			}
			row.Value, row.Source = own, ConfigFromTopic
			row.Synonyms = slices.Insert(row.Synonyms, 0, ConfigSynonym{config.name, own, ConfigFromTopic})
		}
		described = append(described, row)
	}
	return described
}

func (n *Namespace) describeDefault(config *topicConfig) TopicConfig {
	row := TopicConfig{
		Name: config.name, Value: config.fallback, Source: ConfigFromDefault, Type: config.kind.typ,
		BrokerName: config.broker, Documentation: config.effect(),
	}
	inherited, set := n.topicDefaults[config.name]
	if config.policy != "" {
		row.Value = inKafkaUnits(config.policy, table().defaults[config.policy].number)
		row.Documentation = "Overrides the policy " + config.policy
		v, source := n.inherited.resolve(config.policy)
		inherited, set = inKafkaUnits(config.policy, v.number), source != SourceDefault
	}
	// Kafka derives these from broker configs in other units, and then lists no default.
	derived := slices.Contains([]string{"flush.ms", "retention.ms", "segment.jitter.ms", "segment.ms"}, config.name)
	if config.broker != "" && !derived {
		row.Synonyms = []ConfigSynonym{{config.broker, row.Value, ConfigFromDefault}}
	}
	if set {
		name := config.broker
		if name == "" {
			name = config.name
		}
		row.Value, row.Source = inherited, ConfigFromPolicy
		row.Synonyms = slices.Insert(row.Synonyms, 0, ConfigSynonym{name, inherited, ConfigFromPolicy})
	}
	return row
}

func inKafkaUnits(policy string, number int64) string {
	switch {
	case policy == keyRetentionTime:
		number = toMs(time.Duration(number), -1)
	case policy == keyMaxAge:
		number = toMs(time.Duration(number), math.MaxInt64)
	case number == Unlimited:
		number = -1
	}
	return strconv.FormatInt(number, 10)
}

// TopicConfigType returns the type of a topic config, and whether Kafka has one of that name.
func TopicConfigType(name string) (ConfigType, bool) {
	config, found := findTopicConfig(name)
	if !found {
		return 0, false
	}
	return config.kind.typ, true
}

// ValidateTopicConfigs checks a topic's own configs as Kafka does. Its errors are ErrInvalid.
func ValidateTopicConfigs(configs map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		config, found := findTopicConfig(name)
		if !found {
			names := make([]string, len(allTopicConfigs))
			for i, known := range allTopicConfigs {
				names[i] = known.name
			}
			return Errorf(ErrInvalid, "unknown topic config %s%s", Quote(name), DidYouMean(name, names))
		}
		if len(configs[name]) > maxValueBytes {
			return Errorf(ErrInvalid, "the value of topic config %s is longer than %d bytes", name, maxValueBytes)
		}
		if _, err := config.kind.parse(configs[name]); err != nil {
			return Errorf(ErrInvalid, "topic config %s cannot be %s: %v", name, Quote(configs[name]), err)
		}
	}
	return checkCompactionLags(configs)
}

func checkCompactionLags(configs map[string]string) error {
	least, set := configs["min.compaction.lag.ms"]
	if most := toNumber(configs["max.compaction.lag.ms"]); set && toNumber(least) > most {
		return Errorf(ErrInvalid, "min.compaction.lag.ms (%d) cannot be more than max.compaction.lag.ms (%d)", toNumber(least), most)
	}
	return nil
}
