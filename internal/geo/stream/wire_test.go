package stream

import (
	"bytes"
	"context"
	"encoding/hex"
	"flag"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func sampleStream() []byte {
	var out bytes.Buffer
	reign := partition.Reign{Writer: partition.Writer{Cluster: 7, Log: 1 << 63}, Epoch: 2, Offset: 10}
	_ = newWire(&out, nil).write(func(f frames) {
		f.message(kindOpen, 1, openMessage{"orders", 3, 2, 12, true, tenancy.Term{Number: 4, ID: 5}, cluster.TopicID{1}})
		f.batch(1, reign.Writer, 12, recordbatch.Build([]recordbatch.Record{{Value: []byte("v")}}, recordbatch.BuildOptions{}))
		f.message(kindSkip, 1, reign)
		f.message(kindTrim, 1, trimMessage{6, 5})
		f.message(kindCut, 1, moveMessage{Offset: 9})
		f.message(kindRestart, 1, moveMessage{11, []partition.Reign{reign}})
		f.message(kindClose, 1, nil)
		f.message(kindBeat, 0, beatMessage{20, -1})
		f.message(kindOpened, 1, openedMessage{partition.Position{End: 11, Reigns: []partition.Reign{reign}, Empty: true}, "full"})
		f.number(kindAck, 1, 12)
		f.message(kindEnded, 1, endedMessage{2, "why"})
		f.number(kindCredit, 0, 69)
	})
	return out.Bytes()
}

func TestWireFormat(t *testing.T) {
	const path = "testdata/stream-v1.txt"
	got := hex.Dump(sampleStream())
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(path); err != nil || got != string(want) {
		t.Errorf("got\n%s\nwant\n%s (%v)", got, want, err)
	}
	if _, err := newWire(bytes.NewBuffer([]byte{2}), nil).next(); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("unknown version: got %v", err)
	}
}

func FuzzWire(f *testing.F) {
	f.Add(sampleStream())
	f.Fuzz(func(t *testing.T, data []byte) {
		w, read := newWire(bytes.NewBuffer(data), func(error) {}), 1
		for {
			next, err := w.next()
			switch {
			case err != nil:
			case next.kind == kindBatch:
				if _, _, err = w.readBatchPrefix(); err == nil {
					_, err = w.in.Discard(next.bytes - batchPrefixBytes)
				}
			case next.kind == kindAck || next.kind == kindCredit:
				_, err = w.readNumber()
			case next.kind == kindClose:
				err = w.readMessage(next, nil)
			default:
				err = w.readMessage(next, new(openedMessage))
			}
			if err != nil {
				return
			}
			if read += frameHeaderBytes + next.bytes; read > len(data) {
				t.Fatalf("read %d bytes of %d", read, len(data))
			}
		}
	})
}

// asRemote opens a session with a cluster, sends frames, and returns why that or the stream ended.
func asRemote(to *site, name string, open openMessage, put func(frames)) string {
	near, far := newPipe(0, func() bool { return false })
	defer near.Close()
	served := make(chan error, 1)
	to.world.serving.Go(func() { served <- to.any().streams.Serve(context.Background(), Link{to.namespace, name}, far) })
	w := newWire(near, func(error) { _ = near.Close() })
	to.world.check(w.writeMessage(kindOpen, 1, open))
	for {
		f, err := w.next()
		if err != nil {
			return (<-served).Error()
		}
		var ended endedMessage
		switch f.kind {
		case kindEnded:
			to.world.check(w.readMessage(f, &ended))
			return ended.Problem
		case kindOpened:
			to.world.check(w.write(put))
		}
		_, err = io.CopyN(io.Discard, w.in, int64(f.bytes))
		to.world.check(err)
	}
}

func TestWhatARemoteSendsIsChecked(t *testing.T) {
	for _, mode := range []tenancy.GeoMode{tenancy.ActivePassive, tenancy.ActiveActive} {
		inWorld(t, layout{clusters: two, mode: mode}, func(w *world) {
			a, b, mirror := w.sites["a"], w.sites["b"], mode == tenancy.ActivePassive
			a.put("good")
			w.settle()
			var self partition.Writer
			a.must(0, func(p *partition.Partition) error {
				self = p.Settings().Self
				return nil
			})
			a.any().kill()
			open := openMessage{Topic: "orders"}
			if mirror {
				open.Mirror, open.Term, open.Lineage = true, tenancy.Term{Number: 1}, a.topic.ID
			}
			at := func(batch recordbatch.Batch, offset int64, epoch int32) recordbatch.Batch {
				batch.SetBaseOffset(offset)
				batch.SetLeaderEpoch(epoch)
				return batch
			}
			plain := func(offset int64, epoch int32) recordbatch.Batch {
				return at(batchOf(recordbatch.BuildOptions{}, "bad"), offset, epoch)
			}
			then := func(writer partition.Writer, bad recordbatch.Batch) func(frames) {
				return func(f frames) {
					f.batch(1, writer, 9, bad)
					f.batch(1, self, 9, plain(5, 0)) // It would leave a hole.
				}
			}
			damaged := plain(1, 0)
			damaged[len(damaged)-2]++
			noMarker := batchOf(recordbatch.BuildOptions{Control: true, Transactional: true, Producer: &recordbatch.Producer{ID: 1}}, "x")
			type attempt struct {
				want string
				put  func(frames)
			}
			attempts := []attempt{
				{"checksum", then(self, damaged)},
				{"comes again", then(self, plain(0, 0))},
				{"out of place", then(self, plain(1<<62+1, 0))},
				{"out of place", then(partition.Writer{Cluster: 5}, plain(1, 0))},
				{"out of place", func(f frames) { f.message(kindCut, 1, moveMessage{Offset: 1}) }},
				{"out of place", func(f frames) { f.message(kindRestart, 1, moveMessage{5, []partition.Reign{{}}}) }},
				{"out of place", func(f frames) { f.message(kindSkip, 1, partition.Reign{Offset: 5}) }},
				{"broke the replication protocol", func(f frames) { f.message(kindOpen, 1, open) }},
				{"broke the replication protocol", func(f frames) { f.number(kindAck, 1, 1) }},
				{"broke the replication protocol", func(f frames) { _, _ = f.out.Write(f.header(kindBatch, 1, 1<<30)) }},
			}
			if mirror {
				attempts = append(attempts, attempt{"no transaction marker", then(self, at(noMarker, 1, 0))}, attempt{"its sender only", then(self, plain(1, 1))})
			} else {
				attempts = append(attempts, attempt{"own committed records", then(self, at(noMarker, 1, 0))})
			}
			for i, c := range attempts {
				if got := asRemote(b, "a", open, c.put); !strings.Contains(got, c.want) {
					w.Errorf("%v, attempt %d: got %q, want %q", mode, i, got, c.want)
				}
			}
			if got := asRemote(b, "c", open, nil); !strings.Contains(got, "not replicated between") {
				w.Errorf("%v, a cluster that has not joined: got %q", mode, got)
			}
			open.Mirror = !mirror
			if got := asRemote(b, "a", open, nil); !strings.Contains(got, "geo.mode") {
				w.Errorf("%v, the other mode: got %q", mode, got)
			}
			time.Sleep(time.Second)
			if got := b.read(0); got.End != 1 || !slices.Equal(got.values(), []string{"good"}) {
				w.Errorf("%v: the partition has %+v, %q", mode, got.Offsets, got.values())
			}
		})
	}
}

func TestAsideTopicIsAValidName(t *testing.T) {
	long := strings.Repeat("x", cluster.MaxTopicNameLength-1)
	if a, b := AsideTopic(long+"a"), AsideTopic(long+"b"); a == b || cluster.ValidateTopicName(a) != nil {
		t.Errorf("got %q and %q", a, b)
	}
}
