package clients

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

func (s server) kcat(t *testing.T, input string, args ...string) string {
	t.Helper()
	return harness.Command{
		Path:  harness.Program(t, "kcat"),
		Args:  append([]string{"-b", s.bootstrap(), "-X", "client.id=" + s.clientID}, args...),
		Stdin: strings.NewReader(input),
	}.Run(t)
}

func (s server) createTopic(t *testing.T, topic string, partitions int) {
	t.Helper()
	harness.CreateTopic(t, harness.Client(t, s.seeds, s.clientID), topic, partitions, nil)
}

func numbers(first, count int) []string {
	lines := make([]string, count)
	for i := range lines {
		lines[i] = strconv.Itoa(first + i)
	}
	return lines
}

func expectText(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300q, want %.300q", what, got, want)
	}
}

func TestKcat(t *testing.T) {
	s := startServer(t, 3, "")
	t.Run("codecs", s.kcatCodecs)
	t.Run("records", s.kcatRecords)
	t.Run("times", s.kcatTimes)
	t.Run("metadata", s.kcatMetadata)
	t.Run("eager", s.kcatGroup("partition.assignment.strategy=range"))
	t.Run("cooperative", s.kcatGroup("partition.assignment.strategy=cooperative-sticky"))
	t.Run("static", s.kcatGroup("group.instance.id=only"))
	s.expectInNamespace(t)
}

// kcatCodecs leaves the topics to be created by their first use.
func (s server) kcatCodecs(t *testing.T) {
	var text strings.Builder
	for i := range 200 {
		fmt.Fprintln(&text, strings.Repeat("compressible ", 50), i)
	}
	for _, codec := range codecs {
		topic := topicFor(t) + "-" + codec
		s.kcat(t, text.String(), "-P", "-t", topic, "-X", "compression.codec="+codec)
		expectText(t, codec, s.kcat(t, "", "-C", "-e", "-t", topic, "-X", "check.crcs=true"), text.String())
	}
	s.expectCompressed(t, topicFor(t))
}

func (s server) kcatRecords(t *testing.T) {
	topic := topicFor(t)
	s.createTopic(t, topic, 1)
	s.kcat(t, "key:value\n:no key\nno value:\n", "-P", "-t", topic, "-K:", "-Z", "-H", "twice=1", "-H", "twice=2", "-H", "null")
	// A length of -1 is a null.
	got := s.kcat(t, "", "-C", "-e", "-t", topic, "-f", `%o|%K|%k|%S|%s|%h\n`)
	const headers = "|twice=1,twice=2,null=NULL\n"
	expectText(t, "records", got, "0|3|key|5|value"+headers+"1|-1||6|no key"+headers+"2|8|no value|-1|"+headers)
}

func (s server) kcatTimes(t *testing.T) {
	topic, now := topicFor(t), time.Now().UnixMilli()
	s.createTopic(t, topic, 1)
	var records []*kgo.Record // kcat cannot set timestamps.
	for i, value := range numbers(0, 5) {
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(value), Timestamp: time.UnixMilli(now + int64(i)*10)})
	}
	harness.Check(t, "producing", harness.Client(t, s.seeds, s.clientID).ProduceSync(t.Context(), records...).FirstErr())

	for delta, offset := range map[int64]int{0: 0, 11: 2, 40: 4, 41: -1} {
		got := s.kcat(t, "", "-Q", "-t", fmt.Sprintf("%s:0:%d", topic, now+delta))
		expectText(t, fmt.Sprintf("the offset at +%d ms", delta), got, fmt.Sprintf("%s [0] offset %d\n", topic, offset))
	}
	expectText(t, "from a time", s.kcat(t, "", "-C", "-e", "-t", topic, "-o", fmt.Sprintf("s@%d", now+11)), "2\n3\n4\n")
	expectText(t, "from the end", s.kcat(t, "", "-C", "-e", "-t", topic, "-o", "-2"), "3\n4\n")
}

func (s server) kcatMetadata(t *testing.T) {
	s.createTopic(t, topicFor(t), 3)
	var listing struct {
		Brokers []struct{ Name string }
		Topics  []struct{ Partitions []struct{ Leader int } }
	}
	output := s.kcat(t, "", "-L", "-J", "-t", topicFor(t))
	harness.Check(t, "decoding the listing", json.Unmarshal([]byte(output), &listing))
	if len(listing.Brokers) != len(s.seeds) || len(listing.Topics) != 1 || len(listing.Topics[0].Partitions) != 3 {
		t.Fatalf("want %d brokers and a topic with 3 partitions, got %s", len(s.seeds), output)
	}
	for _, broker := range listing.Brokers {
		if !slices.Contains(s.seeds, broker.Name) {
			t.Errorf("the broker %s is not one of %v", broker.Name, s.seeds)
		}
	}
	for i, partition := range listing.Topics[0].Partitions {
		if partition.Leader < 1 || partition.Leader > len(s.seeds) {
			t.Errorf("partition %d has the leader %d", i, partition.Leader)
		}
	}
}

// kcatGroup runs a member twice: the second run gets only what the first has not committed.
func (s server) kcatGroup(setting string) func(*testing.T) {
	return func(t *testing.T) {
		const partitions, each = 3, 10
		topic := topicFor(t)
		s.createTopic(t, topic, partitions)
		for run := range 2 {
			want := numbers(run*partitions*each, partitions*each)
			for p := range partitions {
				s.kcat(t, strings.Join(want[p*each:(p+1)*each], "\n"), "-P", "-t", topic, "-p", strconv.Itoa(p))
			}
			got := strings.Fields(s.kcat(t, "", "-X", setting, "-X", "auto.offset.reset=earliest", "-e", "-G", topic+"-group", topic))
			slices.Sort(got)
			slices.Sort(want)
			expectText(t, fmt.Sprintf("run %d", run+1), strings.Join(got, " "), strings.Join(want, " "))
		}
	}
}
