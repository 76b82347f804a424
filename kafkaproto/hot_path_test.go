package kafkaproto

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An exchange repeats one request with no work on the client's side, so that what is measured is
// the broker's: from the socket, through a ledger to a bookie in memory, and back.
type exchange struct {
	client         *rawClient
	request, reply []byte
}

func (e *exchange) run() {
	e.client.write(e.request)
	_, err := io.ReadFull(e.client.socket, e.reply[:sizeBytes])
	check(e.client.t, err)
	size := int(binary.BigEndian.Uint32(e.reply))
	e.reply = slices.Grow(e.reply[:0], size)[:size]
	_, err = io.ReadFull(e.client.socket, e.reply)
	check(e.client.t, err)
}

// hotPath is a Produce of one batch of 100 B records to each of some partitions, and a Fetch of the first such.
type hotPath struct {
	produce, fetch exchange
	bytes          int
}

func newHotPath(t testing.TB, partitions, records int) *hotPath {
	b := newTestBroker(t)
	b.namespace(t, "acme/prod", nil)
	c := b.dial(t, "acme/prod/app")
	topic, values := c.createTopic("orders", int32(partitions)), slices.Repeat([]string{strings.Repeat("v", 100)}, records)
	produce := produceRequest(topic, 0, batchOf(values...))
	first := produce.Topics[0].Partitions[0]
	for index := int32(1); int(index) < partitions; index++ {
		produce.Topics[0].Partitions = append(produce.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: index, Records: first.Records})
	}
	for index := range int32(partitions) {
		c.produce(topic, index, values...)
	}
	fetch := fetchRequest(topic, make([]int64, partitions)...)
	for i := range fetch.Topics[0].Partitions {
		fetch.Topics[0].Partitions[i].PartitionMaxBytes = int32(len(first.Records))
	}
	h := &hotPath{
		produce: exchange{c, c.frame(produce), make([]byte, sizeBytes)}, fetch: exchange{c, c.frame(fetch), make([]byte, sizeBytes)},
		bytes: partitions * len(first.Records),
	}
	t.Cleanup(func() { // Errors would be cheap.
		h.produce.run()
		reply := produce.ResponseKind().(*kmsg.ProduceResponse)
		check(t, reply.ReadFrom(h.produce.reply[5:]))
		for _, p := range reply.Topics[0].Partitions {
			wantCode(t, p.ErrorCode, nil)
		}
		if h.fetch.run(); len(h.fetch.reply) < h.bytes {
			t.Errorf("a fetch of %d bytes got %d", h.bytes, len(h.fetch.reply))
		}
	})
	return h
}

// The bounds leave a fifth for the race detector, under which pools drop buffers at random.
func TestAllocationsGrowWithBatchesAndNotWithRecords(t *testing.T) {
	for _, shape := range []struct{ partitions, records, produce, fetch int }{{1, 1, 21, 23}, {1, 100, 21, 23}, {32, 1, 105, 120}} {
		t.Run(fmt.Sprintf("%d batches of %d", shape.partitions, shape.records), func(t *testing.T) {
			h := newHotPath(t, shape.partitions, shape.records)
			if got := testing.AllocsPerRun(200, h.produce.run); got > float64(shape.produce) {
				t.Errorf("a produce takes %v allocations, want at most %d", got, shape.produce)
			}
			if got := testing.AllocsPerRun(200, h.fetch.run); got > float64(shape.fetch) {
				t.Errorf("a fetch takes %v allocations, want at most %d", got, shape.fetch)
			}
		})
	}
}

func benchmarkHotPath(b *testing.B, choose func(*hotPath) *exchange) {
	for _, shape := range [][2]int{{1, 1}, {1, 100}, {32, 1}} {
		b.Run(fmt.Sprintf("batches=%d/records=%d", shape[0], shape[1]), func(b *testing.B) {
			h := newHotPath(b, shape[0], shape[1])
			b.ReportAllocs()
			b.SetBytes(int64(h.bytes))
			for e := choose(h); b.Loop(); {
				e.run()
			}
		})
	}
}

func BenchmarkProduce(b *testing.B) {
	benchmarkHotPath(b, func(h *hotPath) *exchange { return &h.produce })
}

func BenchmarkFetch(b *testing.B) {
	benchmarkHotPath(b, func(h *hotPath) *exchange { return &h.fetch })
}
