package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// defaultBatchBytes fits the default of max.message.bytes.
	defaultBatchBytes = 1 << 20
	// bufferedBatches of the largest size may await their acknowledgement.
	bufferedBatches = 16
)

// produced is what the brokers have acknowledged.
type produced struct {
	Topic      string          `json:"topic"`
	Records    int             `json:"records"`
	Bytes      int64           `json:"bytes"`
	Partitions []producedRange `json:"partitions"`
}

type producedRange struct {
	Partition   int32 `json:"partition"`
	FirstOffset int64 `json:"first_offset"`
	LastOffset  int64 `json:"last_offset"`
}

func newProduceCommand() *cobra.Command {
	var topic kafkaTopic
	var input produceInput
	cmd := &cobra.Command{
		Use: "produce " + topicArgument + " [VALUE...]", Short: "Write records to a topic", Args: arguments(1, anyNumber),
		Long: `Write records to a topic, and wait until they are durable. The topic is created if the namespace allows it.

Each VALUE is a record. With none, standard input is read as --input says:

  lines  text, a record on each line that is not empty
  whole  one record of exactly these bytes
  json   what ` + "`terrace consume --output json`" + ` prints, with keys, headers, nulls and binary data`,
		Example: `  terrace produce acme/prod/orders hello world
  echo 'order-7:paid' | terrace produce acme/prod/orders --key-separator : --header source=till
  terrace produce acme/prod/scans --input whole --key receipt-7 < receipt.png
  terrace consume acme/prod/orders --output json | terrace produce acme/test/orders --input json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			records, err := input.records(cmd, args[1:])
			if err != nil {
				return err
			}
			if err := topic.resolve(cmd, args[0]); err != nil {
				return err
			}
			done, err := produceAll(cmd, &topic, records, input.maxBytes())
			if err != nil {
				return err
			}
			return show(cmd, done, func(t *table) {
				t.row(fmt.Sprintf("wrote %s (%s) to %s", english.Plural(done.Records, "record", ""), byteSize(done.Bytes), args[0]))
			})
		},
	}
	input.addFlags(cmd)
	topic.addFlags(cmd, "the partition to write to; -1 goes by the key, as Kafka's clients do")
	return cmd
}

func produceAll(cmd *cobra.Command, topic *kafkaTopic, records iter.Seq2[*kgo.Record, error], batchBytes int) (produced, error) {
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(topic.name), kgo.ProducerBatchMaxBytes(int32(batchBytes)), kgo.MaxBufferedBytes(bufferedBatches * batchBytes),
	}
	if topic.partition >= 0 {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	client, err := topic.newClient(options...)
	if err != nil {
		return produced{}, err
	}
	defer client.Close()
	if err := topic.find(cmd.Context(), client, true); err != nil {
		return produced{}, err
	}
	ctx, fail := context.WithCancelCause(cmd.Context())
	defer fail(nil)
	acks := acknowledgements{ranges: map[int32]producedRange{}}
	acknowledged := func(record *kgo.Record, err error) {
		if err != nil {
			fail(topic.explain(err))
			return
		}
		acks.add(record)
	}
	go func() { fail(acks.watch(ctx, client, topic.timeout)) }()
	if isTerminal(cmd.InOrStdin()) && cmd.Flags().NArg() == 1 {
		note(cmd, "type the records, and end with Ctrl-D")
	} else {
		defer showProgress(cmd, func() string {
			return fmt.Sprintf("%d records are written, and %d await the brokers", acks.total(topic).Records, client.BufferedProduceRecords())
		})()
	}
	// A read cannot be interrupted, so after a failure or Ctrl-C this goroutine ends with the process.
	ended := make(chan error, 1)
	go func() {
		for record, err := range records {
			if err != nil || ctx.Err() != nil {
				ended <- err
				return
			}
			record.Partition = topic.partition
			client.Produce(ctx, record, acknowledged)
		}
		ended <- nil
	}()
	select {
	case err = <-ended:
		_ = client.Flush(ctx) // It fails only once the context has ended.
	case <-ctx.Done():
	}
	done := acks.total(topic)
	switch {
	case cmd.Context().Err() != nil:
		return done, fmt.Errorf("interrupted after %s: others may have been written too", english.Plural(done.Records, "record", ""))
	case ctx.Err() != nil:
		return done, errors.Join(context.Cause(ctx), fmt.Errorf("acknowledged: %d; others may have been written too", done.Records))
	case err != nil:
		return done, errors.Join(err, fmt.Errorf("written before that: %d", done.Records))
	}
	return done, nil
}

type acknowledgements struct {
	mu      sync.Mutex
	records int
	bytes   int64
	ranges  map[int32]producedRange
}

func (a *acknowledgements) add(record *kgo.Record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.records, a.bytes = a.records+1, a.bytes+int64(len(record.Key)+len(record.Value))
	r, known := a.ranges[record.Partition]
	if !known {
		r = producedRange{Partition: record.Partition, FirstOffset: record.Offset}
	}
	r.LastOffset = record.Offset
	a.ranges[record.Partition] = r
}

// watch returns once records have waited for that long, and none was acknowledged. The client's own
// timeout would not do: it counts from a record's timestamp, which the input may give.
func (a *acknowledgements) watch(ctx context.Context, client *kgo.Client, patience time.Duration) error {
	seen, since := 0, time.Now()
	for time.Since(since) < patience {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(patience / 10):
		}
		idle := client.BufferedProduceRecords() == 0
		a.mu.Lock()
		if idle || a.records != seen {
			seen, since = a.records, time.Now()
		}
		a.mu.Unlock()
	}
	return fmt.Errorf("no record was acknowledged for %v: `terrace usage` shows whether the namespace is held back, "+
		"and `terrace cluster status` whether a node is down", patience)
}

func (a *acknowledgements) total(topic *kafkaTopic) produced {
	a.mu.Lock()
	defer a.mu.Unlock()
	done := produced{Topic: topic.name, Records: a.records, Bytes: a.bytes, Partitions: []producedRange{}}
	for _, partition := range slices.Sorted(maps.Keys(a.ranges)) {
		done.Partitions = append(done.Partitions, a.ranges[partition])
	}
	return done
}
