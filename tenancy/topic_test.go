package tenancy

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// The file is the output of Kafka's own code: see testdata/KafkaConfigs.java.
func TestTopicConfigsAgreeWithKafka(t *testing.T) {
	data, err := os.ReadFile("testdata/kafka-configs.tsv")
	must(t, err)
	lines := strings.Split(strings.TrimSuffix(string(data), "\n"), "\n")
	probes, rows := strings.Split(lines[0], "\t"), lines[1:]
	if len(rows) != len(topicConfigs) {
		t.Fatalf("Kafka has %d topic configs, and the table %d", len(rows), len(topicConfigs))
	}
	types := map[string]ConfigType{
		"BOOLEAN": TypeBoolean, "STRING": TypeString, "INT": TypeInt, "LONG": TypeLong, "DOUBLE": TypeDouble, "LIST": TypeList,
	}
	for i, row := range rows {
		kafka, ours := strings.Split(row, "\t"), topicConfigs[i]
		if typ, _ := TopicConfigType(kafka[0]); typ != types[kafka[1]] || ours.fallback != kafka[2] || ours.broker != kafka[3] {
			t.Errorf("Kafka has %q, and the table %+v", kafka[:4], ours)
		}
		for j, probe := range probes {
			err := ValidateTopicConfigs(map[string]string{kafka[0]: probe})
			if accepted := kafka[4][j] == 'y'; accepted != (err == nil) {
				t.Errorf("%s=%q: Kafka accepts it: %v; got %v", kafka[0], probe, accepted, err)
			}
		}
	}
}

func TestBadTopicConfigs(t *testing.T) {
	wantError(t, ValidateTopicConfigs(pairs("retention.sm=1")), ErrInvalid, "did you mean retention.ms?")
	wantError(t, ValidateTopicConfigs(pairs("min.compaction.lag.ms=2 max.compaction.lag.ms=1")), ErrInvalid, "cannot be more than")
	wantError(t, ValidateTopicConfigs(pairs("cleanup.policy="+strings.Repeat("delete,", 1000)+"delete")), ErrInvalid, "longer than")
}

func TestTopicSettings(t *testing.T) {
	for _, c := range []struct {
		policies, configs string
		differs           func(*TopicSettings)
	}{
		{"", "", func(*TopicSettings) {}},
		{"retention.time=1h retention.size=1MB", "", func(s *TopicSettings) { s.RetentionTime, s.RetentionBytes = time.Hour, 1e6 }},
		{"retention.size=1MB", "retention.ms=-1 retention.bytes=-7", func(s *TopicSettings) { s.RetentionTime = Unlimited }},
		{"", "retention.ms=9223372036854775806", func(s *TopicSettings) { s.RetentionTime = Unlimited }},
		{"", "retention.ms=0 retention.bytes=0", func(s *TopicSettings) { s.RetentionTime, s.RetentionBytes = 0, 0 }},
		{"retention.max-time=30d", "retention.ms=-1", func(s *TopicSettings) { s.RetentionTime = 30 * day }},
		{"", "cleanup.policy=", func(s *TopicSettings) { s.Delete, s.RetentionTime = false, Unlimited }},
		{"topic.cleanup.policy=compact", "", func(s *TopicSettings) { s.Delete, s.Compact, s.RetentionTime = false, true, Unlimited }},
		{"", "cleanup.policy=compact,delete", func(s *TopicSettings) { s.Compact = true }},
		{"retention.max-time=30d", "cleanup.policy=compact retention.ms=1 retention.bytes=1", func(s *TopicSettings) {
			s.Compact, s.RetentionTime = true, 30*day
		}},
		{"", "segment.bytes=1048576 segment.ms=1", func(s *TopicSettings) { s.LedgerMaxBytes, s.LedgerMaxAge = 8<<20, 10*time.Minute }},
		{"ledger.max-size=64KiB ledger.max-age=2s", "segment.bytes=1048576 segment.ms=1", func(s *TopicSettings) {
			s.LedgerMaxBytes, s.LedgerMaxAge = 1<<20, 2*time.Second
		}},
		{"ledger.size-floor=32MiB ledger.age-floor=1h", "segment.bytes=1048576 segment.ms=1", func(s *TopicSettings) {
			s.LedgerMaxBytes, s.LedgerMaxAge = 32<<20, time.Hour
		}},
		{"topic.delete.retention.ms=1h", "cleanup.policy=compact,delete segment.ms=100 min.cleanable.dirty.ratio=0.01", func(s *TopicSettings) {
			s.Compact, s.LedgerMaxAge, s.Compaction = true, 10*time.Minute, Compaction{time.Hour, 0, Unlimited, 0.01, time.Second}
		}},
		{"topic.max.compaction.lag.ms=5s", "cleanup.policy=compact,delete min.compaction.lag.ms=2000", func(s *TopicSettings) {
			s.Compact, s.Compaction = true, Compaction{day, 2 * time.Second, 5 * time.Second, 0.5, 5 * time.Second}
		}},
		{"", "segment.bytes=2147483647", func(s *TopicSettings) { s.LedgerMaxBytes = 1 << 30 }},
		{
			"topic.max.message.bytes=4MiB topic.compression.type=lz4 topic.message.timestamp.before.max.ms=1m",
			"compression.type=zstd message.timestamp.type=LogAppendTime message.timestamp.after.max.ms=5",
			func(s *TopicSettings) {
				s.MaxMessageBytes, s.Compression, s.LogAppendTime = 4<<20, "zstd", true
				s.CompressionLevel = 3
				s.TimestampBeforeMaxMs, s.TimestampAfterMaxMs = 60_000, 5
			},
		},
	} {
		r := openAcme(t)
		set(t, r, acme, c.policies)
		want := TopicSettings{
			Delete: true, RetentionTime: 7 * day, RetentionBytes: Unlimited, LedgerMaxBytes: 256 << 20, LedgerMaxAge: 4 * time.Hour,
			MaxMessageBytes: 1048588, MaxDecompressedBytes: maxJavaArrayBytes, TimestampBeforeMaxMs: Unlimited, TimestampAfterMaxMs: 3_600_000, Compression: "producer",
		}
		if c.differs(&want); want.Compact && want.Compaction == (Compaction{}) {
			want.Compaction = Compaction{DeleteRetention: day, MaxLag: Unlimited, MinDirtyRatio: 0.5, SealAge: Unlimited}
		}
		if got := lookup(t, r, "acme/prod").TopicSettings(pairs(c.configs)); got != want {
			t.Errorf("policies %q, configs %q:\ngot  %+v\nwant %+v", c.policies, c.configs, got, want)
		}
	}
}

func TestDescribeListsEveryKeyWithItsTrueSource(t *testing.T) {
	r := openAcme(t)
	set(t, r, acme, "retention.time=unlimited topic.cleanup.policy=compact,delete topic.max.message.bytes=2MiB")
	described := lookup(t, r, "acme/prod").DescribeTopicConfigs(map[string]string{"cleanup.policy": " compact ", "preallocate": "TRUE"})
	if len(described) != len(topicConfigs)-1 {
		t.Errorf("%d configs are listed, want all but the internal one", len(described))
	}
	for _, want := range []TopicConfig{
		{Name: "cleanup.policy", Value: "compact", Source: ConfigFromTopic, Synonyms: []ConfigSynonym{
			{"cleanup.policy", "compact", ConfigFromTopic},
			{"log.cleanup.policy", "compact,delete", ConfigFromPolicy},
			{"log.cleanup.policy", "delete", ConfigFromDefault},
		}},
		{Name: "preallocate", Value: "true", Source: ConfigFromTopic},
		{Name: "max.message.bytes", Value: "2097152", Source: ConfigFromPolicy},
		{Name: "retention.ms", Value: "-1", Source: ConfigFromPolicy, Synonyms: []ConfigSynonym{{"log.retention.ms", "-1", ConfigFromPolicy}}},
		{Name: "retention.bytes", Value: "-1", Source: ConfigFromDefault},
		{Name: "segment.bytes", Value: "268435456", Source: ConfigFromDefault},
		{Name: "segment.ms", Value: "14400000", Source: ConfigFromDefault},
	} {
		got := described[slices.IndexFunc(described, func(c TopicConfig) bool { return c.Name == want.Name })]
		if got.Value != want.Value || got.Source != want.Source || want.Synonyms != nil && !slices.Equal(got.Synonyms, want.Synonyms) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}
