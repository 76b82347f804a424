package clients

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

// shareSettings give Kafka the bounds that Terrace has for the group configs that the tests set.
var shareSettings = []string{
	"group.share.min.heartbeat.interval.ms=100", "group.share.min.record.lock.duration.ms=1000", "group.share.max.record.lock.duration.ms=3600000",
	"group.share.max.delivery.count.limit=25",
}

func (s server) queues(t *testing.T) {
	t.Run("franz-go", s.franzShares)
	command := harness.Java(t, compileJava(t, "java/shares", "kafka-clients-4.4.0", "java"), "Queues")
	sets := []string{"shares"}
	if s.terrace != nil {
		sets = append(sets, "extras")
	}
	for _, set := range sets {
		t.Run("java-"+set, func(t *testing.T) {
			t.Parallel()
			s.runScenario(t, command, set)
		})
	}
}

// shareConsumer returns a member of a share group. A refused acknowledgement fails the test.
func (s server) shareConsumer(t *testing.T, group, topic string) *kgo.Client {
	t.Helper()
	return s.client(t, kgo.ShareGroup(group), kgo.ConsumeTopics(topic), kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
		if err := results.Error(); err != nil {
			t.Errorf("acknowledging: %v", err)
		}
	}))
}

// takeShares hands that many deliveries to a function, which acknowledges each, and waits for the server's consent.
func takeShares(t *testing.T, consumer *kgo.Client, count int, handle func(*kgo.Record)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for count > 0 {
		fetches := consumer.PollFetches(ctx)
		harness.Check(t, fmt.Sprintf("waiting for %d more deliveries", count), fetches.Err())
		fetches.EachRecord(handle)
		count -= fetches.NumRecords()
		harness.Check(t, "acknowledging", consumer.FlushAcks(ctx))
	}
}

// franzShares accepts, rejects, releases and renews one record on each of three partitions.
func (s server) franzShares(t *testing.T) {
	t.Parallel()
	const partitions, each = 3, 4
	topic := topicFor(t)
	s.createTopic(t, topic, partitions)
	s.produceNumbers(t, topic, partitions, 0, each)
	admin, starts := kadm.NewClient(s.client(t)), kadm.Offsets{}
	for partition := range int32(partitions) {
		starts.AddOffset(topic, partition, 0, -1)
	}
	harness.Eventually(t, "the group's start offsets to be set", func(ctx context.Context) error {
		set, err := admin.AlterShareGroupOffsets(ctx, topic, starts)
		return errors.Join(err, set.Error())
	})

	consumer, got := s.shareConsumer(t, topic, topic), map[string]int{}
	takeShares(t, consumer, partitions*(each+1), func(r *kgo.Record) {
		delivery := fmt.Sprintf("%s#%d", r.Value, r.DeliveryCount())
		got[delivery]++
		switch delivery {
		case "1#1":
			r.Ack(kgo.AckReject)
		case "2#1":
			r.Ack(kgo.AckRelease)
		case "3#1":
			r.Ack(kgo.AckRenew)
			harness.Check(t, "renewing", consumer.FlushAcks(t.Context()))
			fallthrough
		default:
			r.Ack(kgo.AckAccept)
		}
	})
	if want := (map[string]int{"0#1": partitions, "1#1": partitions, "2#1": partitions, "2#2": partitions, "3#1": partitions}); !maps.Equal(got, want) {
		t.Errorf("got the deliveries %v, want %v", got, want)
	}
	harness.Eventually(t, "the group to be done", func(ctx context.Context) error {
		described, err := admin.DescribeShareGroupOffsets(ctx, topic)
		for partition := range int32(partitions) {
			if o, listed := described[topic].Offsets[topic][partition]; !listed || o.Err != nil || o.Lag != 0 {
				err = errors.Join(err, fmt.Errorf("partition %d has %+v", partition, o))
			}
		}
		return err
	})
}

func (b toolbox) groupConfigs(t *testing.T) {
	const tool = "ConfigCommand --entity-type groups --entity-name tuned "
	b.run(t, tool+"--alter --add-config share.delivery.count.limit=3,share.isolation.level=read_committed", "Completed updating")
	b.see(t, tool+"--describe", `^ share.delivery.count.limit=3 `, `^ share.isolation.level=read_committed `)
	b.fail(t, tool+"--alter --add-config share.auto.offset.reset=soon", "InvalidConfigurationException")
	b.run(t, tool+"--alter --delete-config share.delivery.count.limit", "Completed updating")
	b.see(t, tool+"--describe --all", `^ share.delivery.count.limit=5 `, `^ share.isolation.level=read_committed `)
	b.see(t, "ConfigCommand --entity-type groups --describe", "configs for group tuned")
	if b.terrace != nil {
		b.run(t, tool+"--alter --add-config share.order.by.key=true,share.redelivery.delay.ms=500,consumer.exclusive=true", "Completed updating")
		b.see(t, tool+"--describe", `^ share.order.by.key=true `, `^ share.redelivery.delay.ms=500 `, `^ consumer.exclusive=true `)
	}
}

func (b toolbox) shareGroups(t *testing.T) {
	const tool = "consumer.group.ShareGroupCommand --timeout 60000 "
	const workers = tool + "--group workers "
	b.createTopic(t, "jobs", 2)
	b.produceNumbers(t, "jobs", 2, 0, 10)
	b.run(t, "ConfigCommand --entity-type groups --entity-name workers --alter --add-config share.auto.offset.reset=earliest")
	accept := func(r *kgo.Record) { r.Ack(kgo.AckAccept) }
	member := b.shareConsumer(t, "workers", "jobs")
	takeShares(t, member, 20, accept)

	b.see(t, tool+"--list --state", `^workers Stable`)
	b.see(t, "GroupsCommand --list --share", `^workers Share share`)
	done := "10"
	if b.terrace == nil {
		done = `\d+` // Kafka's start offset is that from before the last acknowledgement.
	}
	b.see(t, workers+"--describe", `^workers jobs 0 `+done+` 0`, `^workers jobs 1 `+done+` 0`)
	b.see(t, workers+"--describe --members", `/127.0.0.1 `+b.clientID+` 2 jobs:0,1`)
	b.fail(t, workers+"--delete", "is not EMPTY")
	member.Close()

	b.see(t, workers+"--describe --state", ` Empty 0`)
	b.run(t, workers+"--reset-offsets --topic jobs:0 --to-earliest --execute", `workers jobs 0 0`)
	b.see(t, workers+"--describe --offsets", `^workers jobs 0 0 10`, `^workers jobs 1 `+done+` 0`)
	member = b.shareConsumer(t, "workers", "jobs")
	takeShares(t, member, 10, func(r *kgo.Record) {
		if accept(r); r.Partition != 0 || r.DeliveryCount() != 1 {
			t.Errorf("after a reset of partition 0, got delivery %d of partition %d's offset %d", r.DeliveryCount(), r.Partition, r.Offset)
		}
	})
	member.Close()

	b.see(t, workers+"--describe --state", ` Empty 0`)
	b.run(t, workers+"--delete-offsets --topic jobs", `^jobs Successful`)
	b.see(t, workers+"--describe", "has no offset information")
	b.run(t, workers+"--delete", "was successful")
	b.see(t, tool+"--list", `\A\s*\z`)

	b.run(t, "ConfigCommand --entity-type groups --entity-name timed --alter --add-config share.auto.offset.reset=earliest")
	b.run(t, "ShareConsumerPerformance --topic jobs --group timed --num-records 20 --timeout 60000", `, 20, `)
}
