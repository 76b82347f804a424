package partition

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/terrace/terrace/offload"
)

const (
	hourMs         = int64(time.Hour / time.Millisecond)
	simulatedHours = 90 * 24
)

// quietMonths seals a segment each hour, and merges and expires by the rules. It returns the chain,
// and the bytes that were written and rewritten.
func quietMonths(t *testing.T, r rules, object offload.Object, size func() int64) (c chain, written, rewritten int64) {
	longest := r.maxTime
	if r.retentionTime != never {
		longest = min(longest, r.retentionTime+r.retentionTime/periodsPerRetention)
	}
	merging := r.merging(256<<20, never)
	merging.eligible = func(segment) bool { return true }
	for hour := range int64(simulatedHours) {
		now := (1000 + hour) * hourMs
		s := segment{Base: hour, End: hour + 1, Bytes: size(), MaxTimeMs: now, SealedMs: now, OpenedMs: now, Object: object}
		if !s.archived() {
			s.Ledger = 1
		}
		c.segments, written = append(c.segments, s), written+s.Bytes
		now += hourMs / 2
		c.segments = c.segments[len(r.decide(&c, segment{}, now).expire):]
		if age := time.Duration(now-c.segments[0].OpenedMs) * time.Millisecond; age > longest {
			t.Fatalf("a record has lived for %v, and may for %v", age, longest)
		}
		for {
			pl := plan{nextMs: never}
			if merging.decide(&pl, c.segments, now); pl.merge == nil {
				break
			}
			out := merged(pl.merge, 0)
			out.Bytes, out.MaxTimeMs, out.Ledger, out.Object = bytesOf(pl.merge), out.SealedMs, s.Ledger, object
			i, _ := c.indexOf(out.Base)
			c.segments, rewritten = slices.Replace(c.segments, i, i+len(pl.merge), out), rewritten+out.Bytes
		}
	}
	return c, written, rewritten
}

func TestSegmentsGrowWithBytesNotTime(t *testing.T) {
	forever := rules{retentionTime: never, retentionBytes: never, ledgerMaxAge: never, maxTime: never}
	month := forever
	month.retentionTime = 30 * 24 * time.Hour
	random := rand.New(rand.NewPCG(1, 0)) // Only one of the sizes draws from it, so their order does not matter.
	for name, size := range map[string]func() int64{
		"tiny": func() int64 { return 200 }, "small": func() int64 { return 100 << 10 },
		"uneven": func() int64 { return 1 << random.IntN(20) },
	} {
		for _, object := range []offload.Object{{}, {Store: "cold", Stem: "x"}} {
			for _, r := range []rules{forever, month} {
				c, written, rewritten := quietMonths(t, r, object, size)
				periods := int64(1)
				if r.retentionTime != never {
					periods = periodsPerRetention + 1
				}
				most := segmentsPerChange*periods + bytesOf(c.segments)/(maxMergeBytes/16)
				if object.Store == "" {
					most = max(most, spareHotSegments)
				}
				if int64(len(c.segments)) > most {
					t.Errorf("%s: %d bytes take %d segments, want %d at most", name, bytesOf(c.segments), len(c.segments), most)
				}
				if most := 8*written + simulatedHours/3*tinyMergeBytes; rewritten > most {
					t.Errorf("%s: %d bytes were rewritten for %d", name, rewritten, written)
				}
			}
		}
	}
}

func TestMergingKeepsToTheTimeToLive(t *testing.T) {
	const day = 24 * time.Hour
	r := rules{retentionTime: 4 * day, retentionBytes: never, ledgerMaxAge: never}
	for maxTime, merges := range map[time.Duration]bool{4 * day: false, 4*day + 10*time.Hour: true} {
		r.maxTime = maxTime
		if _, _, rewritten := quietMonths(t, r, offload.Object{Store: "cold", Stem: "x"}, func() int64 { return 200 }); (rewritten > 0) != merges {
			t.Errorf("with a time to live of %v, %d bytes were rewritten", maxTime, rewritten)
		}
	}
	r.maxTime, r.keep = 30*day, never
	// Retention by size, or a shorter time, drops segments of any age at once.
	kept := func(base, writtenMs int64) segment {
		return segment{Base: base, End: base + 1, MaxTimeMs: writtenMs, SealedMs: writtenMs, DroppedMs: 9 * hourMs}
	}
	if m := r.merging(256<<20, never); !m.alike(kept(0, 0), kept(1, hourMs/2-1)) || m.alike(kept(0, 0), kept(1, hourMs/2)) {
		t.Errorf("what is kept for all its time to live merges within %v, want half an hour", m.room)
	}
}

// A restore of etcd loses what was merged since the backup, unless a bucket has it.
func TestHotMergesRewriteLittle(t *testing.T) {
	r := rules{retentionTime: 2 * 24 * time.Hour, retentionBytes: never, ledgerMaxAge: never, maxTime: never}
	tiny := func() int64 { return 200 }
	if _, _, rewritten := quietMonths(t, r, offload.Object{}, tiny); rewritten > 0 {
		t.Errorf("%d bytes were rewritten to save on 48 segments", rewritten)
	}
	r.retentionTime = never
	if _, written, rewritten := quietMonths(t, r, offload.Object{}, tiny); rewritten == 0 || rewritten > 4*written {
		t.Errorf("%d bytes were rewritten for %d", rewritten, written)
	}
}

func TestWhatDoesNotMerge(t *testing.T) {
	cold := offload.Object{Store: "cold", Stem: "x"}
	for name, c := range map[string]struct {
		change func(r *rules, third *segment)
		merges bool
	}{
		"alike":                 {func(*rules, *segment) {}, true},
		"another store":         {func(_ *rules, s *segment) { s.Object.Store = "other" }, false},
		"another tier":          {func(_ *rules, s *segment) { s.Ledger = 1 }, false},
		"a gap":                 {func(_ *rules, s *segment) { s.Base++ }, false},
		"a large neighbour":     {func(_ *rules, s *segment) { s.Bytes = 1 << 20 }, false},
		"too many aborts":       {func(_ *rules, s *segment) { s.Aborts = maxMergedAborts + 1 }, false},
		"a short retention":     {func(r *rules, _ *segment) { r.retentionTime = 8 * time.Hour }, false},
		"a far timestamp":       {func(r *rules, s *segment) { r.retentionTime, s.MaxTimeMs = 80*time.Hour, 10*hourMs }, false},
		"a near timestamp":      {func(r *rules, s *segment) { r.retentionTime, s.MaxTimeMs = 80*time.Hour, 9*hourMs }, true},
		"a small retained size": {func(r *rules, _ *segment) { r.retentionBytes = 3000 }, false},
	} {
		r := rules{retentionTime: never, retentionBytes: never, maxTime: never}
		var segments []segment
		for i := range int64(4) {
			segments = append(segments, segment{Base: 10 * i, End: 10*i + 10, Bytes: 100, SealedMs: i * hourMs, Object: cold})
		}
		c.change(&r, &segments[2])
		merging, pl := r.merging(256<<20, never), plan{nextMs: never}
		merging.eligible = func(segment) bool { return true }
		if merging.decide(&pl, segments, 4*hourMs); (pl.merge != nil) != c.merges {
			t.Errorf("%s: the plan merges %d segments", name, len(pl.merge))
		}
	}
}
