package stream

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

// Each direction of a stream is a version (one byte: 1), and then frames. Big-endian:
//
//	frame   kind (1), session (4), length of the body (4), body
//	batch   the writer's cluster (4) and log (8), the source's end (8), one record batch
//	ack     the source's offset below which all is durable (8)
//	credit  the bytes of batches that have been dealt with since the last (8)
//
// The other bodies are JSON. A session is one attempt to send one partition. Its number is the
// sender's, and is never used again on the stream, so late frames of one that has ended are dropped.
const (
	wireVersion      = 1
	frameHeaderBytes = 9
	batchPrefixBytes = 20
	maxMessageBytes  = 64 << 10
	// windowBytes bounds the batches on a stream that await credit. It lets 60 MB/s through with half a second of delay.
	windowBytes = 32 << 20
	bufferBytes = 16 << 10

	// Each end writes at least every beatEvery, and gives up on one that sends no byte for silenceTimeout.
	beatEvery      = time.Second
	silenceTimeout = 8 * time.Second
)

type kind uint8

// The kinds are sent, so their values are fixed.
const (
	// From the sender.
	kindOpen    kind = 1 // openMessage
	kindBatch   kind = 2
	kindSkip    kind = 3 // partition.Reign
	kindTrim    kind = 4 // trimMessage
	kindCut     kind = 5 // moveMessage
	kindRestart kind = 6 // moveMessage
	kindClose   kind = 7 // No body.
	kindBeat    kind = 8 // beatMessage, of no session.
	// From the receiver.
	kindOpened kind = 16 // openedMessage
	kindAck    kind = 17
	kindEnded  kind = 18 // endedMessage
	kindCredit kind = 19 // Of no session.
)

type openMessage struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Epoch     int32  `json:"epoch"`
	End       int64  `json:"end"`
	// Mirror means active-passive, and only then are the rest set.
	Mirror  bool            `json:"mirror,omitempty"`
	Term    tenancy.Term    `json:"term,omitzero"`
	Lineage cluster.TopicID `json:"lineage,omitzero"`
}

type openedMessage struct {
	partition.Position
	// Held says why no batch would be admitted now. A copy's start can still follow, which may make room.
	Held string `json:"held,omitempty"`
}

type trimMessage struct {
	Start  int64 `json:"start"`
	Purged int64 `json:"purged"`
}

// moveMessage gives a copy another end. The session ends once that is done.
type moveMessage struct {
	Offset int64             `json:"offset"`
	Reigns []partition.Reign `json:"reigns,omitempty"`
}

// beatMessage says how long ago the records were appended through which the receiver, or every
// copy, has all that this broker has for it. It is -1 while that is unknown.
type beatMessage struct {
	OwnMs int64 `json:"own_ms"`
	AllMs int64 `json:"all_ms"`
}

type endedMessage struct {
	Broker  cluster.NodeID `json:"broker"` // Where to try next, or cluster.NoNode.
	Problem string         `json:"problem,omitempty"`
}

var (
	errProtocol = errors.New("the other cluster broke the replication protocol")
	errSilent   = fmt.Errorf("the other cluster has been silent for %v", silenceTimeout)
	be          = binary.BigEndian
)

type frame struct {
	kind    kind
	session uint32
	bytes   int
}

// wire frames one end of a stream. One goroutine reads, and any may write.
type wire struct {
	in      *bufio.Reader
	greeted bool

	writing chan struct{} // A lock, which is held for as long as a write takes.
	out     *bufio.Writer // It keeps its first error, which a flush returns.
}

// newWire calls giveUp, which must close the stream, when a read has waited too long.
func newWire(stream io.ReadWriter, giveUp func(error)) *wire {
	watched := &watchedReader{stream, time.AfterFunc(silenceTimeout, func() { giveUp(errSilent) })}
	watched.timer.Stop()
	w := &wire{writing: make(chan struct{}, 1), in: bufio.NewReaderSize(watched, bufferBytes), out: bufio.NewWriterSize(stream, bufferBytes)}
	_ = w.out.WriteByte(wireVersion)
	return w
}

type watchedReader struct {
	io.Reader
	timer *time.Timer
}

func (r *watchedReader) Read(p []byte) (int, error) {
	r.timer.Reset(silenceTimeout)
	defer r.timer.Stop()
	return r.Reader.Read(p)
}

// next reads a frame's header. The caller then reads or discards its body.
func (w *wire) next() (frame, error) {
	if !w.greeted {
		version, err := w.in.ReadByte()
		if err != nil {
			return frame{}, err
		}
		if w.greeted = true; version != wireVersion {
			return frame{}, fmt.Errorf("the other cluster replicates in format version %d, and this release in version %d", version, wireVersion)
		}
	}
	header, err := w.in.Peek(frameHeaderBytes)
	if err != nil {
		return frame{}, err
	}
	f, bytes := frame{kind: kind(header[0]), session: be.Uint32(header[1:])}, be.Uint32(header[5:])
	least, most := uint32(0), uint32(maxMessageBytes)
	switch f.kind {
	case kindBatch:
		least, most = batchPrefixBytes+recordbatch.HeaderBytes, batchPrefixBytes+bookie.MaxPayloadBytes
	case kindAck, kindCredit:
		least, most = 8, 8
	}
	if bytes < least || bytes > most {
		return frame{}, fmt.Errorf("%w: a frame of kind %d has %d bytes", errProtocol, f.kind, bytes)
	}
	f.bytes = int(bytes)
	_, err = w.in.Discard(frameHeaderBytes)
	return f, err
}

func (w *wire) readMessage(f frame, into any) error {
	body := make([]byte, f.bytes)
	if _, err := io.ReadFull(w.in, body); err != nil || into == nil {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return fmt.Errorf("%w: a frame of kind %d: %w", errProtocol, f.kind, err)
	}
	return nil
}

func (w *wire) readNumber() (int64, error) {
	body, err := w.in.Peek(8)
	if err != nil {
		return 0, err
	}
	number := int64(be.Uint64(body))
	_, err = w.in.Discard(8)
	return number, err
}

// readBatchPrefix leaves the batch itself to be read.
func (w *wire) readBatchPrefix() (writer partition.Writer, sourceEnd int64, err error) {
	prefix, err := w.in.Peek(batchPrefixBytes)
	if err != nil {
		return writer, 0, err
	}
	writer, sourceEnd = partition.Writer{Cluster: be.Uint32(prefix), Log: be.Uint64(prefix[4:])}, int64(be.Uint64(prefix[12:]))
	_, err = w.in.Discard(batchPrefixBytes)
	return writer, sourceEnd, err
}

// write has put add frames, which then go out together.
func (w *wire) write(put func(frames)) error {
	w.writing <- struct{}{}
	defer func() { <-w.writing }()
	put(frames{w.out})
	return w.out.Flush()
}

func (w *wire) writeMessage(k kind, session uint32, message any) error {
	return w.write(func(f frames) { f.message(k, session, message) })
}

// frames leaves errors to the flush.
type frames struct{ out *bufio.Writer }

func (f frames) header(k kind, session uint32, bytes int) []byte {
	return be.AppendUint32(be.AppendUint32(append(f.out.AvailableBuffer(), byte(k)), session), uint32(bytes))
}

func (f frames) message(k kind, session uint32, message any) {
	var body []byte
	if message != nil {
		body, _ = json.Marshal(message) // Messages are plain data.
	}
	_, _ = f.out.Write(append(f.header(k, session, len(body)), body...))
}

func (f frames) number(k kind, session uint32, number int64) {
	_, _ = f.out.Write(be.AppendUint64(f.header(k, session, 8), uint64(number)))
}

func (f frames) batch(session uint32, writer partition.Writer, sourceEnd int64, batch recordbatch.Batch) {
	prefix := be.AppendUint32(f.header(kindBatch, session, batchPrefixBytes+len(batch)), writer.Cluster)
	_, _ = f.out.Write(be.AppendUint64(be.AppendUint64(prefix, writer.Log), uint64(sourceEnd)))
	_, _ = f.out.Write(batch)
}

// creditFor is a batch's part of the window, which a larger one fills alone.
func creditFor(batchBytes int) int64 { return int64(min(batchBytes, windowBytes)) }
