package ledgers

import (
	"slices"

	"github.com/terrace/terrace/bookie"
)

// task fills one slot of one fragment of a closed ledger.
type task struct {
	fragment, slot int
	// target is the slot's bookie, or the spare that takes the slot once it has the entries.
	target bookie.ID
	runs   []bookie.Run
}

// standing is what repair makes of a bookie.
type standing uint8

const (
	// staying keeps its slots, and has its gaps filled.
	staying standing = iota
	// leaving gives up its slots where there is a spare: it is draining, or lost.
	leaving
	// full keeps the slots that it has filled, and is sent nothing: its reserve is for recovery.
	full
)

// planRepair decides what to copy where. It does no I/O. Slots that are merely short of copies are
// left alone unless overdue is set, because their writer or a starting node may yet fill them.
// A slot in a fallback, or outside the pools, goes to a nearer pool as soon as that has a spare.
func planRepair(a audit, all []candidate, standingOf func(bookie.ID) standing, overdue bool) []task {
	var tasks []task
	all = a.unbarred(all)
	for index, f := range a.Fragments {
		ensemble := slices.Clone(f.Ensemble)
		for len(ensemble) < a.width(index, a.replicated) {
			ensemble = append(ensemble, vacant)
		}
		// While an entry is out of reach no slot moves, since the bookie that is away may have it.
		unreachable := a.unreachable(a.span(index, a.Last))
		for slot, id := range ensemble {
			_, answered := a.held[id]
			gaps := subtract(a.missing(index, id), unreachable)
			gappy := answered && len(gaps) > 0
			move := overdue
			if id != vacant {
				move = standingOf(id) == leaving || standingOf(id) == full && gappy && overdue
			}
			pools := a.pools
			if !move && !a.orphan {
				pools, move = nearerPools(all, a.pools, id)
			}
			if move && len(unreachable) == 0 {
				if spare, found := pickSpare(all, pools, ensemble, slot); found {
					ensemble[slot] = spare
					tasks = append(tasks, task{index, slot, spare, a.missing(index, spare)})
					continue
				}
			}
			if gappy && overdue && standingOf(id) != full {
				tasks = append(tasks, task{index, slot, id, gaps})
			}
		}
	}
	return tasks
}
