package harness

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Client returns a franz-go client that is closed when t ends. The client ID chooses its namespace.
func Client(t T, seeds []string, clientID string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	defaults := []kgo.Opt{kgo.SeedBrokers(seeds...), kgo.ClientID(clientID), kgo.MetadataMinAge(100 * time.Millisecond)}
	client, err := kgo.NewClient(append(defaults, options...)...)
	Check(t, "making a Kafka client", err)
	t.Cleanup(client.Close)
	return client
}

// CreateTopic creates a topic with the server's default replication, and waits until every partition is served.
func CreateTopic(t T, client *kgo.Client, topic string, partitions int, configs map[string]*string) {
	t.Helper()
	admin := kadm.NewClient(client)
	admin.SetTimeoutMillis(int32(Patience.Milliseconds()))
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	_, err := admin.CreateTopic(ctx, int32(partitions), -1, configs, topic)
	Check(t, "creating the topic "+topic, err)
	Eventually(t, "the partitions of "+topic, func(ctx context.Context) error {
		ends, err := admin.ListEndOffsets(ctx, topic)
		if err != nil {
			return err
		}
		if len(ends[topic]) != partitions {
			return fmt.Errorf("%d of %d are listed", len(ends[topic]), partitions)
		}
		return ends.Error()
	})
}

// listsBrokers reports whether the broker at addr knows of count brokers.
func listsBrokers(ctx context.Context, addr string, count int, options ...kgo.Opt) error {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(addr), kgo.ClientID("harness"))...)
	if err != nil {
		return err
	}
	defer client.Close()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	response, err := request.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return err
	}
	if len(response.Brokers) != count {
		return fmt.Errorf("%s lists %d brokers of %d", addr, len(response.Brokers), count)
	}
	return nil
}
