package chaos

import (
	"cmp"
	"slices"
	"time"
)

type position struct {
	partition Partition
	offset    int64
}

// checkCommits requires each lookup to give an offset that was committed, and none below one that was acknowledged or
// looked up before it began.
func checkCommits(h History, findings Findings) {
	attempts := map[position][]Commit{}
	known := slices.Clone(h.Lookups)
	for _, commit := range h.Commits {
		if commit.Outcome != Failed {
			at := position{commit.Partition, commit.Offset}
			attempts[at] = append(attempts[at], commit)
		}
		if commit.Outcome == Acknowledged {
			known = append(known, Lookup{commit.Span, commit.Partition, commit.Offset})
		}
	}
	slices.SortFunc(known, func(a, b Lookup) int { return cmp.Compare(a.Ended, b.Ended) })
	lookups := slices.SortedFunc(slices.Values(h.Lookups), func(a, b Lookup) int { return cmp.Compare(a.Began, b.Began) })

	highest := map[Partition]Lookup{}
	for _, lookup := range lookups {
		for ; len(known) > 0 && known[0].Ended < lookup.Began; known = known[1:] {
			if before, found := highest[known[0].Partition]; !found || before.Offset < known[0].Offset {
				highest[known[0].Partition] = known[0]
			}
		}
		p, when := lookup.Partition, lookup.Began.Round(time.Millisecond)
		sources := attempts[position{p, lookup.Offset}]
		if lookup.Offset != NoOffset && !slices.ContainsFunc(sources, func(c Commit) bool { return c.Began < lookup.Ended }) {
			findings.add(NeverCommitted, "%s gave offset %d at %v", p, lookup.Offset, when)
		}
		if before, found := highest[p]; found && lookup.Offset < before.Offset && !mayOvertake(attempts[position{p, before.Offset}], sources) {
			findings.add(CommitWentBack, "%s gave offset %d at %v, and had %d at %v",
				p, lookup.Offset, when, before.Offset, before.Ended.Round(time.Millisecond))
		}
	}
}

// mayOvertake reports whether a higher commit may rightly have been applied before a lower one. An unanswered commit
// can wait in an abandoned connection, and is valid for as long as its generation lasts, in Kafka too.
func mayOvertake(higher, lower []Commit) bool {
	return slices.ContainsFunc(lower, func(late Commit) bool {
		return late.Outcome == Unknown && slices.ContainsFunc(higher, func(c Commit) bool { return c.Generation == late.Generation })
	})
}
