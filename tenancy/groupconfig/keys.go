package groupconfig

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/terrace/terrace/tenancy"
)

const maxValueBytes = 1024

// A tenant cannot change a broker's configs, so the bounds are wider than Kafka's defaults.
const (
	leastHeartbeatMs, mostHeartbeatMs = 100, 60_000
	leastSessionMs, mostSessionMs     = 1000, 1_800_000
	leastLockMs, mostLockMs           = 1000, 3_600_000
	mostDeliveries                    = 25
	mostRecordLocks                   = 10_000
	mostDelayMs                       = 86_400_000
	mostAssignmentIntervalMs          = 15_000
)

// A key is one group config.
type key struct {
	name, fallback string
	kind           kind
	meaning        string // Empty where it has no effect.
	broker         bool   // Kafka takes its default from a broker config.
	internal       bool   // Kafka accepts it, and lists it only where it is set.
}

func (k *key) effect() string { return cmp.Or(k.meaning, "Accepted, and has no effect") }

// synonym names the default.
func (k *key) synonym() string {
	switch {
	case k.name == "streams.assignor.name":
		return "group.streams.assignors"
	case k.broker:
		return "group." + k.name
	}
	return k.name
}

// keys has the group configs of Apache Kafka 4.4.0 and Terrace's three, sorted by name.
var keys = []*key{
	{name: "consumer.assignment.interval.ms", fallback: "1000", broker: true, kind: number(0, mostAssignmentIntervalMs, nil)},
	{name: "consumer.assignor.offload.enable", fallback: "true", broker: true, internal: true, kind: boolean(nil)},
	{
		name: "consumer.exclusive", fallback: "false", kind: boolean(func(c *Config, on bool) { c.Exclusive = on }),
		meaning: "Refuses a second member of a classic or a KIP-848 group. Terrace's own",
	},
	{
		name: "consumer.heartbeat.interval.ms", fallback: "5000", broker: true,
		kind:    span(leastHeartbeatMs, mostHeartbeatMs, func(c *Config, d time.Duration) { c.Consumer.HeartbeatInterval = d }),
		meaning: "How often the members of a KIP-848 group send a heartbeat",
	},
	{
		name: "consumer.session.timeout.ms", fallback: "45000", broker: true,
		kind:    span(leastSessionMs, mostSessionMs, func(c *Config, d time.Duration) { c.Consumer.SessionTimeout = d }),
		meaning: "How long a member of a KIP-848 group stays with no heartbeat",
	},
	{
		name: "errors.deadletterqueue.copy.record.enable", fallback: "false", kind: boolean(func(c *Config, on bool) { c.DeadLetterCopy = on }),
		meaning: "Whether a dead letter has the record's key and value",
	},
	{
		name: "errors.deadletterqueue.topic.name", kind: deadLetterTopic(),
		meaning: "The topic that gets the records which a share group rejects, or delivers too often",
	},
	{name: "share.assignment.interval.ms", fallback: "1000", broker: true, kind: number(0, mostAssignmentIntervalMs, nil)},
	{name: "share.assignor.offload.enable", fallback: "true", broker: true, internal: true, kind: boolean(nil)},
	{name: "share.auto.offset.reset", fallback: "latest", kind: reset(), meaning: "Where a share group starts on a topic that is new to it"},
	{
		name: "share.delivery.count.limit", fallback: "5", broker: true,
		kind:    number(2, mostDeliveries, func(c *Config, n int64) { c.DeliveryLimit = int16(n) }),
		meaning: "How many times a record is delivered at most",
	},
	{
		name: "share.heartbeat.interval.ms", fallback: "5000", broker: true,
		kind:    span(leastHeartbeatMs, mostHeartbeatMs, func(c *Config, d time.Duration) { c.Share.HeartbeatInterval = d }),
		meaning: "How often the members of a share group send a heartbeat",
	},
	{
		name: "share.isolation.level", fallback: "read_uncommitted",
		kind:    oneOf(func(c *Config, word string) { c.ReadCommitted = word == "read_committed" }, "read_committed", "read_uncommitted"),
		meaning: "Whether a share group gets the records of open and aborted transactions",
	},
	{
		name: "share.order.by.key", fallback: "false", kind: boolean(func(c *Config, on bool) { c.OrderByKey = on }),
		meaning: "Gives the records of one key to one consumer at a time, in order. Terrace's own",
	},
	{
		name: "share.partition.max.record.locks", fallback: "2000", broker: true,
		kind:    number(100, mostRecordLocks, func(c *Config, n int64) { c.MaxRecordLocks = int(n) }),
		meaning: "How many of a partition's records a share group may have in flight",
	},
	{
		name: "share.record.lock.duration.ms", fallback: "30000", broker: true,
		kind:    span(leastLockMs, mostLockMs, func(c *Config, d time.Duration) { c.LockDuration = d }),
		meaning: "How long a consumer has to acknowledge a record",
	},
	{
		name: "share.redelivery.delay.ms", fallback: "0", kind: span(0, mostDelayMs, func(c *Config, d time.Duration) { c.RedeliveryDelay = d }),
		meaning: "How long a released record waits before it is delivered again. Terrace's own",
	},
	{
		name: "share.renew.acknowledge.enable", fallback: "true", kind: boolean(func(c *Config, on bool) { c.Renew = on }),
		meaning: "Whether a consumer may renew its lock on a record",
	},
	{
		name: "share.session.timeout.ms", fallback: "45000", broker: true,
		kind:    span(leastSessionMs, mostSessionMs, func(c *Config, d time.Duration) { c.Share.SessionTimeout = d }),
		meaning: "How long a member of a share group stays with no heartbeat",
	},
	{name: "streams.acceptable.recovery.lag", fallback: "10000", broker: true, internal: true, kind: number(0, math.MaxInt64, nil)},
	{name: "streams.assignment.interval.ms", fallback: "1000", broker: true, kind: number(0, mostAssignmentIntervalMs, nil)},
	{name: "streams.assignor.name", fallback: "sticky", broker: true, kind: oneOf(nil, "sticky")},
	{name: "streams.assignor.offload.enable", fallback: "true", broker: true, internal: true, kind: boolean(nil)},
	{name: "streams.heartbeat.interval.ms", fallback: "5000", broker: true, kind: number(5000, 15_000, nil)},
	{name: "streams.initial.rebalance.delay.ms", fallback: "3000", broker: true, kind: number(0, math.MaxInt32, nil)},
	{name: "streams.num.standby.replicas", fallback: "0", broker: true, kind: number(0, 2, nil)},
	{name: "streams.num.warmup.replicas", fallback: "2", broker: true, internal: true, kind: number(0, 20, nil)},
	{name: "streams.rack.aware.assignment.tags", broker: true, kind: distinctList()},
	{name: "streams.session.timeout.ms", fallback: "45000", broker: true, kind: number(45_000, 60_000, nil)},
	{name: "streams.task.offset.interval.ms", fallback: "60000", broker: true, internal: true, kind: number(15_000, math.MaxInt32, nil)},
}

func find(name string) *key {
	if i, found := slices.BinarySearchFunc(keys, name, func(k *key, name string) int { return strings.Compare(k.name, name) }); found {
		return keys[i]
	}
	return nil
}

func names() (all []string) {
	for _, k := range keys {
		all = append(all, k.name)
	}
	return all
}

func numberIn(canonical map[string]string, name string) int64 {
	n, _ := strconv.ParseInt(cmp.Or(canonical[name], find(name).fallback), 10, 64) // It has been parsed before.
	return n
}

// A kind is the type and range of a config.
type kind struct {
	typ         tenancy.ConfigType
	accepts     string
	least, most int64 // Of a number.
	// parse puts a valid value in a Config, and returns it as Kafka would describe it.
	parse func(c *Config, trimmed string) (canonical string, valid bool)
}

// keep passes a valid value to a setter, which a config with no effect lacks.
func keep[T any](c *Config, set func(*Config, T), value T, valid bool) bool {
	if valid && set != nil {
		set(c, value)
	}
	return valid
}

func number(least, most int64, set func(*Config, int64)) kind {
	k := kind{typ: tenancy.TypeInt, accepts: fmt.Sprintf("a number from %d to %d", least, most), least: least, most: most}
	if most > math.MaxInt32 {
		k.typ = tenancy.TypeLong
	}
	k.parse = func(c *Config, text string) (string, bool) {
		n, err := strconv.ParseInt(text, 10, 64)
		return strconv.FormatInt(n, 10), keep(c, set, n, err == nil && least <= n && n <= most)
	}
	return k
}

func span(leastMs, mostMs int64, set func(*Config, time.Duration)) kind {
	return number(leastMs, mostMs, func(c *Config, ms int64) { set(c, time.Duration(ms)*time.Millisecond) })
}

func boolean(set func(*Config, bool)) kind {
	return kind{typ: tenancy.TypeBoolean, accepts: "true or false", parse: func(c *Config, text string) (string, bool) {
		text = strings.ToLower(text)
		return text, keep(c, set, text == "true", text == "true" || text == "false")
	}}
}

func oneOf(set func(*Config, string), words ...string) kind {
	return kind{typ: tenancy.TypeString, accepts: strings.Join(words, " or "), parse: func(c *Config, text string) (string, bool) {
		return text, keep(c, set, text, slices.Contains(words, text))
	}}
}

func distinctList() kind {
	return kind{typ: tenancy.TypeList, accepts: "a list of different names", parse: func(_ *Config, text string) (string, bool) {
		if text == "" {
			return "", true
		}
		items := strings.Split(text, ",")
		for i := range items {
			items[i] = strings.TrimSpace(items[i])
		}
		distinct := slices.Compact(slices.Sorted(slices.Values(items)))
		return strings.Join(items, ","), len(distinct) == len(items) && distinct[0] != "" && utf8.ValidString(text)
	}}
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{0,249}$`)

func deadLetterTopic() kind {
	return kind{typ: tenancy.TypeString, accepts: "a topic's name that does not begin with `__`", parse: func(c *Config, text string) (string, bool) {
		valid := topicName.MatchString(text) && text != "." && text != ".." && !strings.HasPrefix(text, "__")
		if valid {
			c.DeadLetterTopic = text
		}
		return text, valid
	}}
}

func reset() kind {
	const accepts = "latest, earliest, or by_duration: and an ISO 8601 time, as in by_duration:PT2H"
	return kind{typ: tenancy.TypeString, accepts: accepts, parse: func(c *Config, text string) (string, bool) {
		iso, byDuration := strings.CutPrefix(text, "by_duration:")
		switch back, valid := parseISODuration(iso); {
		case text == "latest":
			c.Reset = Reset{Kind: ResetLatest}
		case text == "earliest":
			c.Reset = Reset{Kind: ResetEarliest}
		case byDuration && valid:
			c.Reset = Reset{Kind: ResetByDuration, Back: back}
		default:
			return text, false
		}
		return text, true
	}}
}

var isoDuration = regexp.MustCompile(`(?i)^([-+]?)P(?:([-+]?\d+)D)?(T(?:([-+]?\d+)H)?(?:([-+]?\d+)M)?(?:([-+]?\d+(?:[.,]\d{0,9})?)S)?)?$`)

// parseISODuration takes what Java's Duration.parse does, unless it is negative. Days have 24 hours.
func parseISODuration(text string) (time.Duration, bool) {
	parts := isoDuration.FindStringSubmatch(text)
	if parts == nil || len(parts[3]) == 1 || parts[2]+parts[3] == "" {
		return 0, false
	}
	var seconds float64
	for i, unit := range []float64{2: 86_400, 4: 3600, 5: 60, 6: 1} {
		if unit > 0 && parts[i] != "" {
			amount, err := strconv.ParseFloat(strings.Replace(parts[i], ",", ".", 1), 64)
			if err != nil {
				return 0, false
			}
			seconds += amount * unit
		}
	}
	if parts[1] == "-" {
		seconds = -seconds
	}
	const longestSeconds = math.MaxInt64 / int64(time.Second) // No record is older.
	return time.Duration(math.Round(min(seconds, float64(longestSeconds))*1000)) * time.Millisecond, seconds >= 0 && seconds < math.MaxInt64
}
