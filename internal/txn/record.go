package txn

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/terrace/terrace/internal/cluster"
)

// The log is compacted: the last record of a key stands, and a null value removes it.
// Numbers are big-endian. Strings and lists are Kafka's compact ones.
//
//	key          version (1), transactional ID
//	value        version (1), producer, former producer, phase (1), timeout in ms (4),
//	             start in ms (8), last change in ms (8), list of participants,
//	             whether markers are owed (1), and if so:
//	             producer, commit (1), bumped (1), list of participants
//	producer     ID (8), epoch (2)
//	participant  topic ID (16), partition (4), group ID or an empty string
const recordVersion = 1

// Sizes are estimates that are at least what is encoded. The limits count them.
const (
	recordOverheadBytes      = 96
	participantOverheadBytes = 24
)

var errMalformedRecord = errors.New("malformed transaction record")

func recordBytes(id string, s *state) int {
	if s == nil {
		return 0
	}
	size := recordOverheadBytes + len(id) + participantsBytes(s.participants)
	if s.ending != nil {
		size += participantsBytes(s.ending.participants)
	}
	return size
}

func participantsBytes(participants []Participant) (size int) {
	for _, p := range participants {
		size += participantOverheadBytes + len(p.Group)
	}
	return size
}

func encodeRecord(id string, s *state) (key, value []byte) {
	key = kbin.AppendCompactString([]byte{recordVersion}, id)
	if s == nil {
		return key, nil
	}
	value = append(make([]byte, 0, recordBytes("", s)), recordVersion)
	value = appendProducer(appendProducer(value, s.producer), s.former)
	value = kbin.AppendInt32(append(value, byte(s.phase)), int32(s.timeout.Milliseconds()))
	value = kbin.AppendInt64(kbin.AppendInt64(value, s.startMs), s.changedMs)
	value = kbin.AppendBool(appendParticipants(value, s.participants), s.ending != nil)
	if e := s.ending; e != nil {
		value = kbin.AppendBool(kbin.AppendBool(appendProducer(value, e.producer), e.commit), e.bumped)
		value = appendParticipants(value, e.participants)
	}
	return key, value
}

func appendProducer(dst []byte, p Producer) []byte {
	return kbin.AppendInt16(kbin.AppendInt64(dst, p.ID), p.Epoch)
}

func appendParticipants(dst []byte, participants []Participant) []byte {
	dst = kbin.AppendCompactArrayLen(dst, len(participants))
	for _, p := range participants {
		dst = kbin.AppendInt32(append(dst, p.Partition.Topic[:]...), p.Partition.Index)
		dst = kbin.AppendCompactString(dst, p.Group)
	}
	return dst
}

// decodeRecord returns a state that shares no memory with its arguments.
func decodeRecord(key, value []byte) (id string, s *state, err error) {
	for _, part := range [][]byte{key, value} {
		if len(part) > 0 && part[0] != recordVersion {
			return "", nil, fmt.Errorf("transaction record version %d is not supported, only version %d: upgrade this broker",
				part[0], recordVersion)
		}
	}
	k, v := &kbin.Reader{Src: key}, &kbin.Reader{Src: value}
	k.Int8()
	id = k.CompactString()
	if value != nil {
		v.Int8()
		s = &state{
			producer: readProducer(v), former: readProducer(v), phase: phase(v.Int8()),
			timeout: time.Duration(v.Int32()) * time.Millisecond, startMs: v.Int64(), changedMs: v.Int64(),
			participants: readParticipants(v),
		}
		if v.Bool() {
			s.ending = &ending{producer: readProducer(v), commit: v.Bool(), bumped: v.Bool(), participants: readParticipants(v)}
		}
	}
	if !k.Ok() || !v.Ok() || len(k.Src)+len(v.Src) > 0 || s != nil && s.phase > phaseAborted {
		return "", nil, errMalformedRecord
	}
	return id, s, nil
}

func readProducer(r *kbin.Reader) Producer { return Producer{ID: r.Int64(), Epoch: r.Int16()} }

func readParticipants(r *kbin.Reader) (participants []Participant) {
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		participants = append(participants, Participant{cluster.PartitionID{Topic: r.Uuid(), Index: r.Int32()}, r.CompactString()})
	}
	return participants
}

func decodeParticipants(encoded []byte) ([]Participant, error) {
	r := &kbin.Reader{Src: encoded}
	participants := readParticipants(r)
	return participants, r.Complete()
}
