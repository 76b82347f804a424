package bookie

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/peer"
)

var (
	wireTestCluster = uuid.MustParse("00112233-4455-6677-8899-aabbccddeeff")
	wireTestID      = uuid.MustParse("ffeeddcc-bbaa-9988-7766-554433221100")
	wireTestRead    = ReadRequest{
		Ledger: 1, From: 2, To: 3, MaxBytes: 4, Fence: true, Seek: Seek{ByTime: true, Position: 5, Time: -6},
	}
	wireTestHoldings = []Holding{{Runs: []Run{{0, 2}, {5, 9}}, Bytes: 77}, {Fenced: true}}
	wireTestStatus   = Status{
		ReadOnly: "full", CapacityBytes: 9, FreeBytes: 4, UsedBytes: 5, Ledgers: 2,
		AccountBytes: map[Account]int64{1: 2, 7: 3}, Damaged: []LedgerID{8},
	}
)

func wireTestAdd(id EntryID, payloadBytes int) AddRequest {
	entry := Entry{
		Ledger: 3, ID: id, Confirmed: id - 1, Kind: 2, Position: 10, Time: 11,
		Origin: Origin{Cluster: 12, Position: 13}, Payload: bytes.Repeat([]byte{byte(id)}, payloadBytes),
	}
	entry.Seal()
	return AddRequest{Entry: entry, Account: 9, Class: ClassDrain}
}

func wireTestMessages() [][]byte {
	var adds, result wireGather
	parts, _ := adds.addFrame([]wireAdd{{wireTestAdd(1, 3), 5}, {wireTestAdd(2, 0), 6}})
	result.readResult(ReadResult{Entries: []Entry{wireTestAdd(1, 3).Entry}, Next: 2})
	var acks []byte
	for tag, err := range wireErrors {
		acks = appendWireAck(acks, wireAck{uint32(tag), err})
	}
	return [][]byte{
		encodeWireHello(wireLaneAdd, wireTestID),
		bytes.Join(parts, nil)[peer.FrameHeaderBytes:],
		acks,
		encodeWireRead(wireTestRead),
		bytes.Join(result.finish(), nil),
		appendWireLedgers(nil, []LedgerID{1, 2}),
		appendWireHoldings(nil, wireTestHoldings),
		appendWireStatus(nil, wireTestStatus),
	}
}

func TestWireGolden(t *testing.T) {
	var got strings.Builder
	for _, message := range wireTestMessages() {
		fmt.Fprintf(&got, "%x\n", message)
	}
	want, err := os.ReadFile("testdata/wire-v1.golden")
	if err != nil || got.String() != string(want) {
		t.Errorf("the wire format changed (%v):\n%s", err, &got)
	}
}

func TestWireRefusesUnknownVersion(t *testing.T) {
	hello := encodeWireHello(wireLaneAdd, wireTestID)
	hello[0] = 9
	_, err := checkWireHello(hello, wireTestID)
	if err == nil || !strings.Contains(err.Error(), "version 9") || errors.Is(clientFailure(err), ErrWrongBookie) {
		t.Errorf("got %v", err)
	}
}

func TestWireAddFramesAreBoundedAndCopyNoLargePayload(t *testing.T) {
	var adds []wireAdd
	for i, size := range []int{0, 10, wireCopyBytes, wireCopyBytes + 1, 200 << 10, 200 << 10, 1 << 20, 5} {
		adds = append(adds, wireAdd{wireTestAdd(EntryID(i), size), uint32(i)})
	}
	var gather wireGather
	var counts []int
	shared := 0
	for rest := adds; len(rest) > 0; gather.reset() {
		parts, taken := gather.addFrame(rest)
		got, err := decodeWireAdds(nil, bytes.Join(parts, nil)[peer.FrameHeaderBytes:])
		if err != nil || !reflect.DeepEqual(got, rest[:taken]) {
			t.Fatalf("frame %d does not decode to its adds: %v", len(counts), err)
		}
		for _, part := range parts {
			for _, add := range rest[:taken] {
				if payload := add.Entry.Payload; len(payload) > 0 && &payload[0] == &part[0] {
					shared++
				}
			}
		}
		counts, rest = append(counts, taken), rest[taken:]
	}
	if want := []int{5, 1, 1, 1}; !reflect.DeepEqual(counts, want) || shared != 4 {
		t.Errorf("got frames of %v adds and %d shared payloads, want %v and 4", counts, shared, want)
	}
}

func TestWireAddsAndAcksDoNotAllocate(t *testing.T) {
	adds := []wireAdd{{wireTestAdd(1, 100), 1}, {wireTestAdd(2, 5000), 2}}
	var gather wireGather
	var frame []byte
	var decoded []wireAdd
	var acks []wireAck
	allocations := testing.AllocsPerRun(20, func() {
		parts, _ := gather.addFrame(adds)
		frame = frame[:0]
		for _, part := range parts {
			frame = append(frame, part...)
		}
		gather.reset()
		decoded, _ = decodeWireAdds(decoded[:0], frame[peer.FrameHeaderBytes:])
		acks, _ = decodeWireAcks(acks[:0], appendWireAck(frame[:0], wireAck{tag: 1}))
	})
	if allocations != 0 || len(decoded) != 2 || len(acks) != 1 {
		t.Errorf("%v allocations for %d adds and %d acks", allocations, len(decoded), len(acks))
	}
}

func FuzzWire(f *testing.F) {
	for _, message := range wireTestMessages() {
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = checkWireHello(data, wireTestID)
		_, _ = decodeWireAcks(nil, data)
		(&wireDecoder{rest: data}).readRequest()
		(&wireDecoder{rest: data}).readResult()
		(&wireDecoder{rest: data}).holdings()
		(&wireDecoder{rest: data}).status()
		adds, err := decodeWireAdds(nil, data)
		if err != nil || len(adds) == 0 || len(data) > wireAddFrameBytes {
			return
		}
		parts, _ := new(wireGather).addFrame(adds)
		if again := bytes.Join(parts, nil)[peer.FrameHeaderBytes:]; !bytes.Equal(again, data) {
			t.Errorf("%x was decoded, and encoded as %x", data, again)
		}
	})
}
