package groupconfig

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/docstest"
)

// valuesOf reads "name=value;name=value".
func valuesOf(text string) map[string]string {
	values := map[string]string{}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return values
}

func TestDefaultsAreKafkas(t *testing.T) {
	timing := Timing{45 * time.Second, 5 * time.Second}
	want := Config{Consumer: timing, Share: timing, LockDuration: 30 * time.Second, DeliveryLimit: 5, MaxRecordLocks: 2000, Renew: true}
	if got := (*Registry)(nil).Of(1, "g"); *got != want {
		t.Errorf("got %+v", got)
	}
	if !slices.IsSorted(names()) {
		t.Error("the keys are not sorted")
	}
	for _, k := range keys {
		if canonical, valid := k.kind.parse(new(Config), k.fallback); !valid || canonical != k.fallback {
			t.Errorf("%s does not take its own default", k.name)
		}
	}
}

func TestEveryConfigWithAnEffectIsTakenIn(t *testing.T) {
	values := valuesOf("consumer.exclusive= TRUE ;consumer.heartbeat.interval.ms=+100;consumer.session.timeout.ms=1000;" +
		"errors.deadletterqueue.copy.record.enable=true;errors.deadletterqueue.topic.name=dead\r\n;share.auto.offset.reset=by_duration:PT2H;" +
		"share.delivery.count.limit=25;share.heartbeat.interval.ms=200;share.isolation.level=read_committed;share.order.by.key=true;" +
		"share.partition.max.record.locks=100;share.record.lock.duration.ms=3600000;share.redelivery.delay.ms=1500;" +
		"share.renew.acknowledge.enable=false;share.session.timeout.ms=2000")
	want := Config{
		Consumer: Timing{time.Second, 100 * time.Millisecond}, Share: Timing{2 * time.Second, 200 * time.Millisecond}, Exclusive: true,
		LockDuration: time.Hour, DeliveryLimit: 25, MaxRecordLocks: 100, Reset: Reset{ResetByDuration, 2 * time.Hour}, ReadCommitted: true,
		DeadLetterTopic: "dead", DeadLetterCopy: true, RedeliveryDelay: 1500 * time.Millisecond, OrderByKey: true,
	}
	got, canonical, err := parse(values)
	if err != nil || *got != want || canonical["consumer.exclusive"] != "true" || canonical["consumer.heartbeat.interval.ms"] != "100" {
		t.Errorf("got %+v, %v, %v", got, canonical, err)
	}
	for _, k := range keys {
		if _, tried := values[k.name]; tried != (k.meaning != "") {
			t.Errorf("%s has the meaning %q", k.name, k.meaning)
		}
	}
}

func TestBadValuesAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		"share.order.by.keys=true":                                        "did you mean share.order.by.key?",
		"share.delivery.count.limit=1":                                    "from 2 to 25",
		"share.record.lock.duration.ms=30s":                               "from 1000 to 3600000",
		"consumer.exclusive=yes":                                          "true or false",
		"share.isolation.level=READ_COMMITTED":                            "read_committed or read_uncommitted",
		"share.auto.offset.reset=none":                                    "by_duration:PT2H",
		"errors.deadletterqueue.topic.name=__consumer_offsets":            "does not begin with",
		"errors.deadletterqueue.topic.name=other/tenant":                  "a topic's name",
		"share.session.timeout.ms=5000":                                   "more than share.heartbeat.interval.ms (5000)",
		"consumer.heartbeat.interval.ms=45000":                            "consumer.session.timeout.ms (45000) must be more",
		"streams.rack.aware.assignment.tags=a, a":                         "different names",
		"streams.rack.aware.assignment.tags=" + strings.Repeat("x", 1025): "longer than 1024 bytes",
	} {
		if _, err := Parse(valuesOf(text)); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", text, err, want)
		}
	}
}

func TestDurationsAreReadAsJavaReadsThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"PT0S": 0, "p2dt3,5s": 48*time.Hour + 3500*time.Millisecond, "PT1H-30M": 30 * time.Minute, "-PT-1M": time.Minute,
		"P999999D": 9223372036 * time.Second,
	} {
		if got, valid := parseISODuration(text); !valid || got != want {
			t.Errorf("%s: got %v, %v", text, got, valid)
		}
	}
	for _, text := range []string{"", "P", "PT", "P1DT", "1h", "-PT1H", "P1M", "P1W", "PT1.5H", "P99999999999999999999D"} {
		if got, valid := parseISODuration(text); valid {
			t.Errorf("%q passes for %v", text, got)
		}
	}
}

func TestReferencePage(t *testing.T) {
	var rows strings.Builder
	rows.WriteString("| Config | Default | Takes | Meaning |\n| --- | --- | --- | --- |\n")
	for _, k := range keys {
		if fallback := "none"; k.meaning != "" {
			if k.fallback != "" {
				fallback = "`" + k.fallback + "`"
			}
			fmt.Fprintf(&rows, "| `%s` | %s | %s | %s |\n", k.name, fallback, k.kind.accepts, k.meaning)
		}
	}
	docstest.Want(t, "group-configs.md", "configs", rows.String())
}
