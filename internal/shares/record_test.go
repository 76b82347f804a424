package shares

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/cluster"
)

var samplePartition = cluster.PartitionID{Topic: cluster.TopicID{1, 2, 3}, Index: 7}

func sampleProgress() progress {
	return progress{end: 300, held: "full", spans: []span{
		{first: 100, end: 110, phase: acquired, owner: 9, deliveries: 1},
		{first: 110, end: 111, phase: available, untilMs: 1_700_000_000_000, deliveries: 2},
		{first: 120, end: 121, phase: acquired, owner: 9, deliveries: 3},
		{first: 121, end: 122, phase: rejected, deliveries: 1},
		{first: 122, end: 125, phase: exhausted, deliveries: 5},
		{first: 200, end: 300},
	}}
}

func sampleStates(t testing.TB) []*state {
	states := []*state{nil}
	for _, p := range []progress{{end: unset}, sampleProgress()} {
		s, err := state{stamp: 4, epoch: 2, term: 0xfedcba9876543211, change: 77, floor: 50, movedMs: 1_700_000_000_000, followed: true}.withProgress(p.encode())
		if err != nil {
			t.Fatal(err)
		}
		states = append(states, s)
	}
	return states
}

func TestRecordsKeepTheirFormat(t *testing.T) {
	var got strings.Builder
	for _, s := range sampleStates(t) {
		key, value := encodeRecord("workers", samplePartition, s)
		fmt.Fprintf(&got, "key=%x value=%x\n", key, value)
		if group, id, decoded, err := decodeRecord(key, value); err != nil || group != "workers" || id != samplePartition || !reflect.DeepEqual(decoded, s) {
			t.Errorf("%+v came back as %+v, %v", s, decoded, err)
		}
	}
	fmt.Fprintf(&got, "owner=%x\n", Member{ID: "member"}.owner())
	want, err := os.ReadFile("testdata/records-v1.golden")
	if err != nil || got.String() != string(want) {
		t.Errorf("the stored format changed (%v):\n%s", err, &got)
	}
	if p, err := decodeProgress(sampleProgress().encode()); err != nil || !reflect.DeepEqual(p, sampleProgress()) {
		t.Errorf("the progress came back as %+v, %v", p, err)
	}
}

func TestUnknownRecordsAreRefusedByName(t *testing.T) {
	key, value := encodeRecord("workers", samplePartition, sampleStates(t)[2])
	_, newer := encodeRecord("workers", samplePartition, &state{encoded: []byte{4}})
	for want, parts := range map[string][2][]byte{
		"version 2": {{2}, value}, "version 3": {key, {3}}, "version 4": {key, newer}, "malformed": {key, value[:len(value)-1]},
	} {
		if _, _, _, err := decodeRecord(parts[0], parts[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	for _, s := range sampleStates(f) {
		key, value := encodeRecord("workers", samplePartition, s)
		f.Add(key, value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		group, id, s, err := decodeRecord(key, value)
		if err != nil {
			return
		}
		if _, _, again, err := decodeRecord(encodeRecord(group, id, s)); err != nil || !reflect.DeepEqual(again, s) {
			t.Errorf("%+v came back as %+v, %v", s, again, err)
		}
		if _, err := s.summary(); err != nil {
			t.Errorf("%+v has no summary: %v", s, err)
		}
	})
}
