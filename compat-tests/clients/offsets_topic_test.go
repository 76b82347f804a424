package clients

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

// offsetsTopic reads __consumer_offsets as a lag monitor does, with Kafka's own decoders.
func (b toolbox) offsetsTopic(t *testing.T) {
	b.createTopic(t, "watched", 1)
	b.produceNumbers(t, "watched", 1, 0, 7)
	b.run(t, "consumer.ConsoleConsumer --topic watched --group monitored --from-beginning --max-messages 7")
	b.run(t, "consumer.group.ConsumerGroupCommand --delete --group monitored")

	// The tool takes its timeout for a failure, and so is told how many records there are.
	partition, count := b.findGroupRecords(t, "monitored")
	reader := fmt.Sprintf("consumer.ConsoleConsumer --topic __consumer_offsets --partition %d --offset earliest --max-messages %d "+
		"--formatter org.apache.kafka.tools.consumer.", partition, count)
	const offset, group = `"group":"monitored","topic":"watched","partition":0}},"value":`, `"group":"monitored"}},"value":`
	b.run(t, reader+"OffsetsMessageFormatter", offset+`.*"offset":7,`, offset+`null`)
	b.run(t, reader+"GroupMetadataMessageFormatter", group+`.*"protocolType":"consumer","generation":1,.*"clientId":"console-consumer"`, group+`null`)
}

// findGroupRecords reads the topic up to the tombstone of a group, which must be the only one there has been.
func (b toolbox) findGroupRecords(t *testing.T, group string) (partition int32, count int) {
	t.Helper()
	client := harness.Client(t, strings.Split(b.bound, ","), "monitor", kgo.ConsumeTopics("__consumer_offsets"))
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for {
		fetches := client.PollFetches(ctx)
		harness.Check(t, "reading the offsets topic", fetches.Err())
		for _, record := range fetches.Records() {
			count++
			var key kmsg.GroupMetadataKey
			if record.Value == nil && key.ReadFrom(record.Key) == nil && key.Version == 2 && key.Group == group {
				return record.Partition, count
			}
		}
	}
}
