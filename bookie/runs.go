package bookie

import (
	"slices"
	"sort"
)

// runSet is a set of entries. Its runs rise, and neither overlap nor touch.
type runSet []Run

// search returns the first run that ends after id.
func (s runSet) search(id EntryID) int {
	return sort.Search(len(s), func(i int) bool { return s[i].To > id })
}

// endOfRun returns the first entry, from id on, that is not in the set.
func (s runSet) endOfRun(id EntryID) EntryID {
	if i := s.search(id); i < len(s) && s[i].From <= id {
		return s[i].To
	}
	return id
}

func (s runSet) has(id EntryID) bool { return s.endOfRun(id) > id }

// end returns the entry after the greatest in the set.
func (s runSet) end() EntryID {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].To
}

func (s *runSet) add(run Run) {
	if run.From >= run.To {
		return
	}
	runs := *s
	first := runs.search(run.From - 1)
	last := first
	for ; last < len(runs) && runs[last].From <= run.To; last++ {
		run = Run{min(run.From, runs[last].From), max(run.To, runs[last].To)}
	}
	*s = slices.Replace(runs, first, last, run)
}

func (s *runSet) remove(run Run) {
	runs := *s
	first := runs.search(run.From)
	last := first
	for last < len(runs) && runs[last].From < run.To {
		last++
	}
	if first == last || run.From >= run.To {
		return
	}
	var rest []Run
	if runs[first].From < run.From {
		rest = append(rest, Run{runs[first].From, run.From})
	}
	if runs[last-1].To > run.To {
		rest = append(rest, Run{run.To, runs[last-1].To})
	}
	*s = slices.Replace(runs, first, last, rest...)
}

// without returns a new set.
func (s runSet) without(other runSet) runSet {
	rest := slices.Clone(s)
	for _, run := range other {
		rest.remove(run)
	}
	return rest
}

func (r Run) contains(id EntryID) bool { return r.From <= id && id < r.To }

func runOf(id EntryID) Run { return Run{id, id + 1} }
