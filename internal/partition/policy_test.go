package partition

import (
	"slices"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

func TestDecide(t *testing.T) {
	const hourMs = int64(time.Hour / time.Millisecond)
	object := offload.Object{Store: "cold", Stem: "x"}
	segments := []segment{
		{Base: 0, End: 10, Bytes: 100, MaxTimeMs: 1 * hourMs, SealedMs: 1 * hourMs, Ledger: 1, Object: object, OffloadedMs: 2 * hourMs},
		{Base: 10, End: 20, Bytes: 100, MaxTimeMs: 9 * hourMs, SealedMs: 2 * hourMs, Ledger: 2},
		{Base: 20, End: 30, Bytes: 100, MaxTimeMs: -1, SealedMs: 3 * hourMs, Ledger: 3},
	}
	open := segment{Base: 30, End: 40, Bytes: 50, MaxTimeMs: 0, Ledger: 4}
	type outcome struct {
		seal                 bool
		expire, free, upload []int64
		nextMs               int64
	}
	for name, c := range map[string]struct {
		set   func(*rules)
		start int64
		want  outcome
	}{
		"unlimited keeps all":      {set: func(*rules) {}, want: outcome{nextMs: never}},
		"trimmed segments go":      {set: func(*rules) {}, start: 15, want: outcome{expire: []int64{0}, nextMs: never}},
		"a quiet ledger is sealed": {set: func(r *rules) { r.ledgerMaxAge = 7 * time.Hour }, want: outcome{seal: true, nextMs: never}},
		"a young ledger is not":    {set: func(r *rules) { r.ledgerMaxAge = 8 * time.Hour }, want: outcome{nextMs: 11 * hourMs}},
		"time goes only from the front": {
			set: func(r *rules) { r.retentionTime = 2 * time.Hour }, want: outcome{expire: []int64{0}, nextMs: 11 * hourMs},
		},
		"time reaches the open ledger": {
			set: func(r *rules) { r.retentionTime = time.Hour }, want: outcome{seal: true, expire: []int64{0, 10, 20}, nextMs: never},
		},
		"no timestamp puts off the time to live": {
			set:  func(r *rules) { r.retentionTime, r.maxTime, r.keep, r.offloads = 8*time.Hour, 8*time.Hour, never, true },
			want: outcome{expire: []int64{0, 10}, nextMs: 11 * hourMs},
		},
		"size leaves at least the limit": {
			set: func(r *rules) { r.retentionBytes = 151 }, want: outcome{expire: []int64{0}, nextMs: 10*hourMs + sizeCheckMs},
		},
		"the deletion lag is waited out": {set: func(r *rules) { r.deletionLag = 9 * time.Hour }, want: outcome{nextMs: 11 * hourMs}},
		"and then the ledger goes":       {set: func(r *rules) { r.deletionLag = 8 * time.Hour }, want: outcome{free: []int64{0}, nextMs: never}},
		"offload by age": {
			set: func(r *rules) { r.offloads, r.offloadAfterAge = true, 8*time.Hour }, want: outcome{upload: []int64{10}, nextMs: 11 * hourMs},
		},
		"offload by size": {
			set: func(r *rules) { r.offloads, r.offloadThroughMs = true, 2*hourMs }, want: outcome{upload: []int64{10}, nextMs: never},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := rules{ledgerMaxAge: never, retentionTime: never, retentionBytes: never, offloadAfterAge: never, deletionLag: never, maxTime: never}
			c.set(&r)
			got := r.decide(&chain{head: head{Start: c.start, OpenedMs: 3 * hourMs}, segments: segments}, open, 10*hourMs)
			same := func(got []segment, bases []int64) bool {
				return slices.EqualFunc(got, bases, func(s segment, base int64) bool { return s.Base == base })
			}
			if got.seal != c.want.seal || got.nextMs != c.want.nextMs ||
				!same(got.expire, c.want.expire) || !same(got.free, c.want.free) || !same(got.upload, c.want.upload) {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestOldTimestampsGetGrace(t *testing.T) {
	r := rules{ledgerMaxAge: never, retentionTime: time.Hour, retentionBytes: never, maxTime: never}
	const nowMs = 1 << 40
	got := r.decide(&chain{head: head{OpenedMs: nowMs}}, segment{End: 1, MaxTimeMs: 1000, Ledger: 1}, nowMs)
	if got.seal || got.nextMs != nowMs+retentionGrace.Milliseconds() {
		t.Errorf("got %+v, want no seal for %v", got, retentionGrace)
	}
}

func TestNoLedgerStaysOpenLongUnderATimeToLive(t *testing.T) {
	for maxTime, want := range map[time.Duration]time.Duration{never: 1000 * time.Hour, 720 * time.Hour: 4 * time.Hour} {
		s := &Settings{Topic: &cluster.Topic{}, Namespace: &tenancy.Namespace{Policy: tenancy.Policy{RetentionMaxTime: maxTime}}}
		s.LedgerMaxAge = 1000 * time.Hour // As segment.ms can make it.
		if got := s.keepRules(s.rules(0)).ledgerMaxAge; got != want {
			t.Errorf("with a time to live of %v, a ledger stays open for %v", maxTime, got)
		}
	}
}

func TestVolumeOffloadsOldestAcrossBrokers(t *testing.T) {
	total := volume{Bytes: 250, Oldest: []sealedBytes{{1, 100}, {4, 100}}}.
		plus(volume{Bytes: 200, Oldest: []sealedBytes{{2, 100}, {3, 100}}})
	for limit, want := range map[int64]int64{451: 0, 450: 1, 300: 2, 10: 4} {
		if got := total.throughMs(limit); got != want {
			t.Errorf("limit %d: got %d, want %d", limit, got, want)
		}
	}
}
