package bookie

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace/terrace/internal/peer"
)

// The bookie protocol runs on the peer service "bookie". Integers are little-endian.
// The parameters of each connection's hello are:
//
//	0 version   1
//	1 lane      1
//	2 bookie   16  the identity that the dialer expects
//
// The add lane is laid out in wire_add.go, and the others in wire_request.go.
const (
	wireService    = "bookie"
	wireVersion    = 1
	wireHelloBytes = 18
)

// wireLane is what a connection is for. Traffic on one lane never queues behind another's.
type wireLane uint8

const (
	wireLaneAdd      wireLane = 1
	wireLaneControl  wireLane = 2 // Fence, Inspect, Delete and Status.
	wireLaneRead     wireLane = 3
	wireLaneRecovery wireLane = 4 // Reads that fence: a failover waits for them.
)

func encodeWireHello(lane wireLane, id ID) []byte {
	return append([]byte{wireVersion, byte(lane)}, id[:]...)
}

// checkWireHello returns the lane that a hello asks of the bookie self.
func checkWireHello(hello []byte, self ID) (wireLane, error) {
	switch {
	case len(hello) > 0 && hello[0] != wireVersion:
		return 0, fmt.Errorf("bookie protocol version %d is not supported, only version %d", hello[0], wireVersion)
	case len(hello) != wireHelloBytes:
		return 0, errWireMalformed
	case ID(hello[2:]) != self:
		return 0, fmt.Errorf("%w: expected bookie %s, found %s", peer.ErrWrongIdentity, ID(hello[2:]), self)
	}
	return wireLane(hello[1]), nil
}

var errWireMalformed = errors.New("malformed bookie message")

// An outcome is a code (1). Any code but zero is followed by a text: its length (2) and bytes.
// The code is an index into wireErrors, so the order is fixed.
var wireErrors = []error{nil, errWireOther, ErrFenced, ErrDamaged, ErrReadOnly, ErrWrongBookie, ErrUnavailable}

var errWireOther = errors.New("bookie failed")

const wireMaxTextBytes = 1024

// wireError is a bookie's error as its client sees it.
type wireError struct {
	identity error
	text     string
}

func (e *wireError) Error() string { return e.text }
func (e *wireError) Unwrap() error { return e.identity }

func appendWireOutcome(dst []byte, err error, maxTextBytes int) []byte {
	if err == nil {
		return append(dst, 0)
	}
	identity := err
	if errors.Is(err, context.Canceled) {
		identity = ErrUnavailable // Nobody waits for the answer, unless it is the server that is stopping.
	}
	code := slices.IndexFunc(wireErrors, func(known error) bool { return errors.Is(identity, known) })
	return appendWireText(append(dst, byte(max(code, 1))), err.Error(), maxTextBytes)
}

func appendWireText(dst []byte, text string, maxBytes int) []byte {
	text = text[:min(len(text), maxBytes)]
	return append(binary.LittleEndian.AppendUint16(dst, uint16(len(text))), text...)
}

func appendWireBool(dst []byte, value bool) []byte { return append(dst, boolByte(value)) }

func appendWireInts[T ~int64 | ~uint64](dst []byte, values ...T) []byte {
	for _, value := range values {
		dst = binary.LittleEndian.AppendUint64(dst, uint64(value))
	}
	return dst
}

func appendWireCount(dst []byte, count int) []byte {
	return binary.LittleEndian.AppendUint32(dst, uint32(count))
}

// wireDecoder takes fields off a message. Past the end it yields zeros, and finish reports it.
type wireDecoder struct {
	rest      []byte
	malformed bool
}

func (d *wireDecoder) take(size int) []byte {
	if size < 0 || size > len(d.rest) {
		d.rest, d.malformed = nil, true
		return nil
	}
	field := d.rest[:size:size]
	d.rest = d.rest[size:]
	return field
}

func (d *wireDecoder) unsigned(size int) uint64 {
	var field [8]byte
	copy(field[:], d.take(size))
	return binary.LittleEndian.Uint64(field[:])
}

func (d *wireDecoder) signed() int64 { return int64(d.unsigned(8)) }
func (d *wireDecoder) flag() bool    { return d.unsigned(1) != 0 }
func (d *wireDecoder) text() string  { return string(d.take(int(d.unsigned(2)))) }

// count reads the length of a list, which must fit the message at minBytes an element.
func (d *wireDecoder) count(minBytes int) int {
	count := d.unsigned(4)
	if count > uint64(len(d.rest)/minBytes) {
		d.rest, d.malformed = nil, true
		return 0
	}
	return int(count)
}

// entry returns an entry whose payload is part of the message.
func (d *wireDecoder) entry() Entry {
	header := d.take(EntryHeaderBytes)
	if d.malformed {
		return Entry{}
	}
	entry, payloadBytes := parseEntryHeader(header)
	entry.Payload = d.take(payloadBytes)
	return entry
}

// outcome returns the error that the message carries. An unknown code is an error of no identity.
func (d *wireDecoder) outcome() error {
	code := int(d.unsigned(1))
	if code == 0 {
		return nil
	}
	failure := &wireError{identity: errWireOther, text: d.text()}
	if code < len(wireErrors) {
		failure.identity = wireErrors[code]
	}
	if failure.text == "" {
		return failure.identity
	}
	return failure
}

func (d *wireDecoder) finish() error {
	if d.malformed || len(d.rest) > 0 {
		return errWireMalformed
	}
	return nil
}

// wireCopyBytes is the largest payload that is cheaper to copy than to write as a part of its own.
const wireCopyBytes = 1024

// wireGather lays out a message for a vectored write: fields and small payloads are copied
// together, and large payloads stay where they are.
type wireGather struct {
	fields []byte
	cut    int // fields[:cut] is in parts.
	parts  [][]byte
}

func (g *wireGather) entry(entry *Entry) {
	g.fields = entry.appendHeader(g.fields)
	if len(entry.Payload) <= wireCopyBytes {
		g.fields = append(g.fields, entry.Payload...)
		return
	}
	g.parts = append(g.finish(), entry.Payload)
}

func (g *wireGather) finish() [][]byte {
	if g.cut < len(g.fields) {
		g.parts = append(g.parts, g.fields[g.cut:])
		g.cut = len(g.fields)
	}
	return g.parts
}

func (g *wireGather) reset() {
	clear(g.parts)
	*g = wireGather{fields: g.fields[:0], parts: g.parts[:0]}
}
