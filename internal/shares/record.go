package shares

import (
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/terrace/terrace/internal/cluster"
)

// The log is compacted: the last record of a key stands, and a null value removes it. Each record is a
// whole window. Numbers are big-endian, or zigzag varints (v). Strings and lists are Kafka's compact ones.
//
//	key       version (1), group ID, topic ID (16), partition (4)
//	value     version (1), stamp (8), leader epoch (4), term (8), change (v), floor (v),
//	          when the start offset moved, in ms (v), followed (1), progress
//	progress  version (1), end or -1 (v), why dead letters wait, list of spans
//	span      offsets since the span before, or since 0 (v), records (v), deliveries (v), phase (1),
//	          and for a phase with timed set, the end of the delay in ms (v), or with owned, the owner (8)
//
// A lock without owned has the owner of the lock before it. Progress also goes between brokers.
const (
	recordVersion = 1

	phaseMask = 0x0f
	timedBit  = 0x10
	ownedBit  = 0x20

	// entryOverheadBytes is about what a state costs in memory beside its group's ID and its progress.
	entryOverheadBytes = 192
)

var errMalformedRecord = errors.New("malformed share-group record")

// progress is the part of a window that outlives its term.
type progress struct {
	end   int64
	spans []span
	held  string
}

// A state is what the log has of one group and partition. It never changes.
type state struct {
	// stamp is the group coordinator's, from when it made or last altered the state.
	stamp int64
	// Only the queue that chose term may save, and change is the last that it has.
	epoch        int32
	term, change uint64
	floor        int64
	encoded      []byte // The progress.
	// movedMs is when the start offset last moved, and followed says that it did so in another cluster.
	movedMs  int64
	followed bool

	// These follow from the progress.
	first  int64
	doomed bool
}

// withProgress returns the state with another progress, which it checks.
func (s state) withProgress(encoded []byte) (*state, error) {
	p, err := decodeProgress(encoded)
	if err != nil {
		return nil, err
	}
	s.encoded, s.first, s.doomed = encoded, p.end, false
	for _, span := range p.spans {
		s.first, s.doomed = min(s.first, span.first), s.doomed || span.phase.doomed()
	}
	return &s, nil
}

// start is the first offset that the group has yet to be given or to finish, or unset.
func (s *state) start() int64 {
	if s.first == unset {
		return unset
	}
	return max(s.first, s.floor)
}

func (s *state) bytes(group string) int {
	if s == nil {
		return 0
	}
	return entryOverheadBytes + len(group) + len(s.encoded)
}

// encode leaves out what a successor can do without: keys, markers, and the ends of locks.
func (p progress) encode() []byte {
	var body []byte
	var count int
	var at int64
	var lastOwner owner
	for i := 0; i < len(p.spans); {
		s := p.spans[i].stored()
		if i++; s.marker {
			continue
		}
		for ; i < len(p.spans) && s.precedes(p.spans[i].stored()); i++ {
			s.end = p.spans[i].end
		}
		body = kbin.AppendVarlong(kbin.AppendVarlong(body, s.first-at), s.end-s.first)
		body = kbin.AppendVarint(body, int32(s.deliveries))
		switch {
		case s.untilMs != 0:
			body = kbin.AppendVarlong(append(body, byte(s.phase)|timedBit), s.untilMs)
		case s.phase == acquired && s.owner != lastOwner:
			body, lastOwner = kbin.AppendInt64(append(body, byte(s.phase)|ownedBit), int64(s.owner)), s.owner
		default:
			body = append(body, byte(s.phase))
		}
		at, count = s.end, count+1
	}
	out := kbin.AppendCompactString(kbin.AppendVarlong([]byte{recordVersion}, p.end), p.held)
	return append(kbin.AppendCompactArrayLen(out, count), body...)
}

func (s span) stored() span {
	if s.key, s.blocked = 0, false; s.phase.locked() {
		s.phase, s.untilMs = acquired, 0
	}
	return s
}

func readVersion(r *kbin.Reader) error {
	if version := r.Int8(); r.Ok() && version != recordVersion {
		return fmt.Errorf("a share-group record has version %d, and this server reads version %d", version, recordVersion)
	}
	return nil
}

func decodeProgress(encoded []byte) (p progress, err error) {
	r := &kbin.Reader{Src: encoded}
	if err := readVersion(r); err != nil {
		return p, err
	}
	p.end, p.held = r.Varlong(), r.CompactString()
	var at, records int64
	var lastOwner owner
	for range r.CompactArrayLen() {
		skipped, size, deliveries, kind := r.Varlong(), r.Varlong(), r.Varint(), r.Int8()
		s := span{first: at + skipped, end: at + skipped + size, deliveries: int16(deliveries), phase: phase(kind & phaseMask)}
		switch {
		case kind == int8(available)|timedBit:
			s.untilMs = r.Varlong()
		case kind == int8(acquired)|ownedBit:
			lastOwner = owner(r.Int64())
		case kind&^phaseMask != 0 || s.phase == adrift || s.phase >= finished:
			return p, errMalformedRecord
		}
		if s.phase == acquired {
			s.owner = lastOwner
		}
		if s.first < at || size <= 0 || size > maxWindowRecords-records || s.end <= s.first || s.end > p.end ||
			deliveries < 0 || deliveries > math.MaxInt16 {
			return p, errMalformedRecord
		}
		p.spans, at, records = append(p.spans, s), s.end, records+size
	}
	if !r.Ok() || len(r.Src) > 0 || p.end < unset {
		return p, errMalformedRecord
	}
	return p, nil
}

func encodeRecord(group string, id cluster.PartitionID, s *state) (key, value []byte) {
	key = kbin.AppendCompactString([]byte{recordVersion}, group)
	key = kbin.AppendInt32(append(key, id.Topic[:]...), id.Index)
	if s == nil {
		return key, nil
	}
	const headerBytes = 52
	value = append(make([]byte, 0, headerBytes+len(s.encoded)), recordVersion)
	value = kbin.AppendInt64(kbin.AppendInt32(kbin.AppendInt64(value, s.stamp), s.epoch), int64(s.term))
	value = kbin.AppendVarlong(kbin.AppendVarlong(value, int64(s.change)), s.floor)
	value = kbin.AppendBool(kbin.AppendVarlong(value, s.movedMs), s.followed)
	return key, append(value, s.encoded...)
}

// decodeRecord returns a state that shares no memory with the record.
func decodeRecord(key, value []byte) (group string, id cluster.PartitionID, s *state, err error) {
	r := &kbin.Reader{Src: key}
	if err := readVersion(r); err != nil {
		return "", id, nil, err
	}
	group, id.Topic, id.Index = r.CompactString(), r.Uuid(), r.Int32()
	if !r.Ok() || len(r.Src) > 0 {
		return "", id, nil, errMalformedRecord
	}
	if value == nil {
		return group, id, nil, nil
	}
	r = &kbin.Reader{Src: value}
	if err := readVersion(r); err != nil {
		return "", id, nil, err
	}
	header := state{stamp: r.Int64(), epoch: r.Int32(), term: uint64(r.Int64()), change: uint64(r.Varlong()), floor: r.Varlong()}
	header.movedMs, header.followed = r.Varlong(), r.Bool()
	if !r.Ok() {
		return "", id, nil, errMalformedRecord
	}
	s, err = header.withProgress(append([]byte(nil), r.Src...))
	return group, id, s, err
}
