package chaos

import (
	"maps"
	"slices"
	"testing"
	"time"
)

var orders, foreign = Partition{"acme/prod", 0}, Partition{"globex/prod", 0}

// readOf returns a read of the records at consecutive offsets.
func readOf(consumer string, p Partition, from int64, records ...Record) Read {
	read := Read{Consumer: consumer, Partition: p, From: from}
	for i, record := range records {
		read.Deliveries = append(read.Deliveries, Delivery{from + int64(i), record})
	}
	return read
}

// soundHistory has all that is odd and yet right: an unknown send that arrives after a later one, another that never
// arrives, a failed one, a group that reads a record twice, and an unknown commit that overtakes nothing.
func soundHistory() History {
	return History{
		Sends: []Send{
			0: {Span{1, 4}, orders, "a", Acknowledged, 0},
			1: {Span{2, 4}, orders, "a", Acknowledged, 1},
			2: {Span{5, 6}, orders, "b", Unknown, 0},
			3: {Span{7, 8}, orders, "b", Acknowledged, 2},
			4: {Span{9, 10}, orders, "b", Failed, 0},
			5: {Span{11, 12}, orders, "b", Unknown, 0},
			6: {Span{13, 14}, foreign, "c", Acknowledged, 0},
		},
		Reads: []Read{
			readOf("group", orders, 0, 0, 1), readOf("group", orders, 1, 1, 3, 2), readOf("group", foreign, 0, 6),
			readOf("replay", orders, 1, 1, 3),
		},
		Subscribers: []string{"group"},
		Final:       []Read{readOf("final", orders, 0, 0, 1, 3, 2), readOf("final", foreign, 0, 6)},
		Commits: []Commit{
			{Span{10, 11}, orders, 1, 1, Acknowledged},
			{Span{20, 21}, orders, 1, 2, Unknown},
			{Span{30, 31}, orders, 2, 3, Acknowledged},
			{Span{40, 41}, orders, 2, 4, Failed},
		},
		Lookups: []Lookup{
			{Span{9, 12}, orders, NoOffset}, {Span{22, 23}, orders, 1}, {Span{24, 25}, orders, 2}, {Span{42, 43}, orders, 3},
			{Span{44, 45}, foreign, NoOffset},
		},
	}
}

// rewrite gives everyone the same view of the orders, and the acknowledgements the offsets in it.
func (h *History) rewrite(records ...Record) {
	h.Final[0] = readOf("final", orders, 0, records...)
	h.Reads = []Read{readOf("group", orders, 0, records...), h.Reads[2]}
	for offset, record := range slices.Backward(records) {
		h.Sends[record].Offset = int64(offset)
	}
}

func (h *History) lookUp(at time.Duration, offset int64) {
	h.Lookups = append(h.Lookups, Lookup{Span{at, at}, orders, offset})
}

func TestCheckerCatchesWhatIsPlanted(t *testing.T) {
	cases := []struct {
		name  string
		plant func(h *History)
		want  []Kind
	}{
		{"nothing", func(*History) {}, nil},
		{"the log loses its acknowledged end", func(h *History) { h.rewrite(0, 1) }, []Kind{Lost}},
		{"the log loses what only a consumer saw", func(h *History) { h.Final[0] = readOf("final", orders, 0, 0, 1, 3) }, []Kind{Lost}},
		{"a partition vanishes", func(h *History) { h.Final = h.Final[:1] }, []Kind{Lost}},
		{"another record takes an acknowledged offset", func(h *History) { h.rewrite(0, 1, 2) }, []Kind{Lost, TwoValues}},
		{"a retry is stored again", func(h *History) { h.rewrite(0, 1, 3, 2, 3) }, []Kind{Duplicated}},
		{"an unknown send is stored twice", func(h *History) { h.rewrite(0, 1, 3, 2, 2) }, []Kind{Duplicated}},
		{"an acknowledgement has the wrong offset", func(h *History) { h.Sends[6].Offset = 7 }, []Kind{Duplicated}},
		{"pipelined sends change places", func(h *History) { h.rewrite(1, 0, 3, 2) }, []Kind{Reordered}},
		{"a send gets ahead of another producer's acknowledged one", func(h *History) { h.rewrite(0, 2, 1, 3) }, []Kind{Reordered}},
		{"a consumer goes back", func(h *History) {
			h.Reads[3].Deliveries = append(h.Reads[3].Deliveries, Delivery{1, 1})
		}, []Kind{Reordered}},
		{"a consumer skips", func(h *History) { h.Reads[3].Deliveries = []Delivery{{1, 1}, {3, 2}} }, []Kind{NeverDelivered}},
		{"a consumer starts late", func(h *History) { h.Reads[3].From = 0 }, []Kind{NeverDelivered}},
		{"a group resumes too far on", func(h *History) { h.Reads[1] = readOf("group", orders, 3, 2) }, []Kind{NeverDelivered}},
		{"a subscriber is stranded", func(h *History) { h.Reads[1] = readOf("group", orders, 1, 1, 3) }, []Kind{NeverDelivered}},
		{"a former owner serves its own tail", func(h *History) { h.Reads[3] = readOf("replay", orders, 3, 5) }, []Kind{Lost, TwoValues}},
		{"a failed send is stored", func(h *History) { h.rewrite(0, 1, 3, 2, 4) }, []Kind{FailedAppears}},
		{"a value is damaged", func(h *History) { h.Reads[3].Deliveries[0].Record = Garbled }, []Kind{NeverSent}},
		{"a value is invented", func(h *History) { h.Reads[3].Deliveries[0].Record = 99 }, []Kind{NeverSent}},
		{"another namespace's record is read", func(h *History) { h.Reads[3].Deliveries[0].Record = 6 }, []Kind{NeverSent}},
		{"an acknowledged commit is forgotten", func(h *History) { h.lookUp(12, NoOffset) }, []Kind{CommitWentBack}},
		{"an offset that was looked up is forgotten", func(h *History) { h.lookUp(26, 1) }, []Kind{CommitWentBack}},
		{"a former generation's commit arrives late", func(h *History) { h.lookUp(50, 2) }, []Kind{CommitWentBack}},
		{"the same generation's commit arrives late", func(h *History) {
			h.Commits[1].Generation = 2
			h.lookUp(50, 2)
		}, nil},
		{"the same generation's acknowledged commit returns", func(h *History) {
			h.Commits[0].Generation = 2
			h.lookUp(50, 1)
		}, []Kind{CommitWentBack}},
		{"a failed commit takes effect", func(h *History) { h.lookUp(50, 4) }, []Kind{NeverCommitted}},
		{"an offset is given before its commit", func(h *History) { h.lookUp(28, 3) }, []Kind{NeverCommitted}},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			h := soundHistory()
			c.plant(&h)
			findings := Check(h)
			if got := slices.Sorted(maps.Keys(findings)); !slices.Equal(got, c.want) {
				t.Errorf("got %v, want %q", findings, c.want)
			}
		})
	}
}

func TestFindingsCountAllAndQuoteFew(t *testing.T) {
	var h History
	for offset := range int64(100) {
		h.Sends = append(h.Sends, Send{Partition: orders, Outcome: Acknowledged, Offset: offset})
	}
	if lost := Check(h)[Lost]; lost.Count != 100 || len(lost.Examples) != maxExamples {
		t.Errorf("got %v", lost)
	}
}
