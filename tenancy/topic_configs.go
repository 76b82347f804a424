package tenancy

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ConfigType is the type of a topic config, numbered as in Kafka's DescribeConfigs.
type ConfigType int8

// The types that Kafka's topic configs have.
const (
	TypeBoolean ConfigType = 1
	TypeString  ConfigType = 2
	TypeInt     ConfigType = 3
	TypeLong    ConfigType = 5
	TypeDouble  ConfigType = 6
	TypeList    ConfigType = 7
)

// topicConfig is one of Kafka's topic configs.
type topicConfig struct {
	name     string
	broker   string // The broker config that gives its default in Kafka, if any.
	fallback string // Kafka's default.
	kind     configKind
	policy   string // The key of Terrace's own that gives its default, in place of topic.<name>.
	meaning  string // Empty where it has no effect.
	internal bool   // Kafka accepts it, and lists it only where it is set.
}

func (c *topicConfig) effect() string {
	if c.meaning == "" {
		return "Accepted, and has no effect"
	}
	return c.meaning
}

const (
	levelMeaning      = "The level at which the broker compresses, where `compression.type` makes it. The nearest that its library has is used"
	maxLongText       = "9223372036854775807"
	maxJavaArrayBytes = math.MaxInt32 - 8
)

// topicConfigs has the names, types, defaults and ranges of Apache Kafka 4.4.0, sorted by name.
var topicConfigs = []*topicConfig{
	{
		name: "cleanup.policy", broker: "log.cleanup.policy", fallback: "delete", kind: listOf("compact", "delete"),
		meaning: "Retention applies only with `delete`. With `compact`, records need keys, and each key's latest is kept",
	},
	{name: "compression.gzip.level", broker: "compression.gzip.level", fallback: "-1", kind: gzipLevel(), meaning: levelMeaning},
	{name: "compression.lz4.level", broker: "compression.lz4.level", fallback: "9", kind: intBetween(1, 17), meaning: levelMeaning},
	{
		name: "compression.type", broker: "compression.type", fallback: "producer",
		kind:    oneOf("uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"),
		meaning: "The codec that batches are stored with",
	},
	{name: "compression.zstd.level", broker: "compression.zstd.level", fallback: "3", kind: intBetween(-131072, 22), meaning: levelMeaning},
	{
		name: "delete.retention.ms", broker: "log.cleaner.delete.retention.ms", fallback: "86400000", kind: longFrom(0),
		meaning: "How long a tombstone, or the marker of an emptied transaction, stays after it is first compacted",
	},
	{
		name: "errors.deadletterqueue.group.enable", fallback: "false", kind: boolean(),
		meaning: "Whether share groups may write their dead letters to the topic",
	},
	{name: "file.delete.delay.ms", broker: "log.segment.delete.delay.ms", fallback: "60000", kind: longFrom(0)},
	{name: "flush.messages", broker: "log.flush.interval.messages", fallback: maxLongText, kind: longFrom(1)},
	{name: "flush.ms", broker: "log.flush.interval.ms", fallback: maxLongText, kind: longFrom(0)},
	{name: "follower.replication.throttled.replicas", kind: replicaList()},
	{name: "index.interval.bytes", broker: "log.index.interval.bytes", fallback: "4096", kind: intBetween(0, math.MaxInt32)},
	{name: "internal.segment.bytes", kind: intBetween(math.MinInt32, math.MaxInt32), internal: true},
	{name: "leader.replication.throttled.replicas", kind: replicaList()},
	{name: "local.retention.bytes", broker: "log.local.retention.bytes", fallback: "-2", kind: longFrom(-2)},
	{name: "local.retention.ms", broker: "log.local.retention.ms", fallback: "-2", kind: longFrom(-2)},
	{
		name: "max.compaction.lag.ms", broker: "log.cleaner.max.compaction.lag.ms", fallback: maxLongText, kind: longFrom(1),
		meaning: "The age at which a ledger is sealed and compacted, whatever the dirty ratio",
	},
	{
		name: "max.decompressed.message.bytes", broker: "max.decompressed.message.bytes", fallback: "2147483639",
		kind: intBetween(1, maxJavaArrayBytes), meaning: "The largest record in a compressed batch, once decompressed",
	},
	{
		name: "max.message.bytes", broker: "message.max.bytes", fallback: "1048588", kind: intBetween(0, math.MaxInt32),
		meaning: "The largest batch",
	},
	{
		name: "message.timestamp.after.max.ms", broker: "log.message.timestamp.after.max.ms", fallback: "3600000", kind: longFrom(0),
		meaning: "How far a producer's timestamp may be ahead of the broker's clock",
	},
	{
		name: "message.timestamp.before.max.ms", broker: "log.message.timestamp.before.max.ms", fallback: maxLongText, kind: longFrom(0),
		meaning: "How far a producer's timestamp may be behind the broker's clock",
	},
	{
		name: "message.timestamp.type", broker: "log.message.timestamp.type", fallback: "CreateTime",
		kind: oneOf("CreateTime", "LogAppendTime"), meaning: "Whether the producer or the broker gives the timestamp",
	},
	{
		name: "min.cleanable.dirty.ratio", broker: "log.cleaner.min.cleanable.ratio", fallback: "0.5", kind: ratio(),
		meaning: "The share of a partition's bytes that must be new for compaction to start",
	},
	{
		name: "min.compaction.lag.ms", broker: "log.cleaner.min.compaction.lag.ms", fallback: "0", kind: longFrom(0),
		meaning: "How old a segment's newest record must be for it to be compacted",
	},
	{name: "min.insync.replicas", broker: "min.insync.replicas", fallback: "1", kind: intBetween(1, math.MaxInt32)},
	{name: "preallocate", broker: "log.preallocate", fallback: "false", kind: boolean()},
	{name: "remote.copy.lag.bytes", broker: "log.remote.copy.lag.bytes", fallback: "-1", kind: longFrom(-1)},
	{name: "remote.copy.lag.ms", broker: "log.remote.copy.lag.ms", fallback: "0", kind: longFrom(-1)},
	{name: "remote.log.copy.disable", fallback: "false", kind: boolean()},
	{name: "remote.log.delete.on.disable", fallback: "false", kind: boolean()},
	{name: "remote.storage.enable", fallback: "false", kind: boolean()},
	{name: "retention.bytes", broker: "log.retention.bytes", fallback: "-1", kind: longFrom(math.MinInt64), policy: keyRetentionSize},
	{name: "retention.ms", broker: "log.retention.ms", fallback: "604800000", kind: longFrom(-1), policy: keyRetentionTime},
	{name: "segment.bytes", broker: "log.segment.bytes", fallback: "1073741824", kind: intBetween(1<<20, math.MaxInt32), policy: keyMaxSize},
	{name: "segment.index.bytes", broker: "log.index.size.max.bytes", fallback: "10485760", kind: intBetween(4, math.MaxInt32)},
	{name: "segment.jitter.ms", broker: "log.roll.jitter.ms", fallback: "0", kind: longFrom(0)},
	{name: "segment.ms", broker: "log.roll.ms", fallback: "604800000", kind: longFrom(1), policy: keyMaxAge},
	{name: "unclean.leader.election.enable", broker: "unclean.leader.election.enable", fallback: "false", kind: boolean()},
}

// allTopicConfigs is sorted by name.
var allTopicConfigs = slices.SortedFunc(slices.Values(slices.Concat(topicConfigs, ownTopicConfigs)), func(a, b *topicConfig) int {
	return strings.Compare(a.name, b.name)
})

func findTopicConfig(name string) (*topicConfig, bool) {
	i, found := slices.BinarySearchFunc(allTopicConfigs, name, func(c *topicConfig, name string) int {
		return strings.Compare(c.name, name)
	})
	if !found {
		return nil, false
	}
	return allTopicConfigs[i], true
}

// configKind is the type and range of a topic config.
type configKind struct {
	typ       ConfigType
	accepts   string
	canonical func(trimmed string) (string, bool)
}

// parse returns the value as Kafka would describe it.
func (k configKind) parse(text string) (string, error) {
	canonical, valid := k.canonical(strings.TrimSpace(text))
	if !valid {
		return "", errors.New("it takes " + k.accepts)
	}
	return canonical, nil
}

// inUnits lets a policy, unlike a Kafka client, say 8MiB or 1h where Kafka wants a number.
func (k configKind) inUnits(name, text string) string {
	if _, err := k.parse(text); err == nil {
		return text
	}
	if size, err := ParseSize(text); err == nil && strings.HasSuffix(name, ".bytes") {
		return strconv.FormatInt(size, 10)
	}
	if d, err := ParseTime(text); err == nil && strings.HasSuffix(name, ".ms") {
		return strconv.FormatInt(toMs(d, math.MaxInt64), 10)
	}
	return text
}

func whole(typ ConfigType, accepts string, valid func(int64) bool) configKind {
	return configKind{typ, accepts, func(text string) (string, bool) {
		number, err := strconv.ParseInt(text, 10, 64)
		return strconv.FormatInt(number, 10), err == nil && valid(number)
	}}
}

func intBetween(least, most int64) configKind {
	return whole(TypeInt, fmt.Sprintf("a number from %d to %d", least, most), func(n int64) bool { return least <= n && n <= most })
}

func longFrom(least int64) configKind {
	accepts := fmt.Sprintf("a number of %d or more", least)
	if least == math.MinInt64 {
		accepts = "a whole number"
	}
	return whole(TypeLong, accepts, func(n int64) bool { return n >= least })
}

func gzipLevel() configKind {
	return whole(TypeInt, "a number from 1 to 9, or -1", func(n int64) bool { return n == -1 || 1 <= n && n <= 9 })
}

func ratio() configKind {
	return configKind{TypeDouble, "a number from 0 to 1", func(text string) (string, bool) {
		number, err := strconv.ParseFloat(text, 64)
		canonical := strconv.FormatFloat(number, 'f', -1, 64)
		if !strings.Contains(canonical, ".") {
			canonical += ".0"
		}
		return canonical, err == nil && 0 <= number && number <= 1
	}}
}

func boolean() configKind {
	return configKind{TypeBoolean, "true or false", func(text string) (string, bool) {
		text = strings.ToLower(text)
		return text, text == "true" || text == "false"
	}}
}

func oneOf(words ...string) configKind {
	return configKind{TypeString, "one of " + strings.Join(words, ", "), func(text string) (string, bool) {
		return text, slices.Contains(words, text)
	}}
}

func listOf(words ...string) configKind {
	return configKind{TypeList, "a list of " + strings.Join(words, " and "), func(text string) (string, bool) {
		var distinct []string
		for _, item := range splitList(text) {
			if !slices.Contains(words, item) {
				return "", false
			}
			if !slices.Contains(distinct, item) {
				distinct = append(distinct, item)
			}
		}
		return strings.Join(distinct, ","), true
	}}
}

var replicaPairs = regexp.MustCompile(`^(\*|(\d+:\d+)?(,(\d+:\d+)?)*)$`)

func replicaList() configKind {
	return configKind{TypeList, "a list of partition:broker, or *", func(text string) (string, bool) {
		text = strings.Join(splitList(text), ",")
		return text, replicaPairs.MatchString(text)
	}}
}
