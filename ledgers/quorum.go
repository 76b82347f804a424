package ledgers

import "github.com/terrace/terrace/bookie"

// veto counts the bookies of an ensemble that will never acknowledge something: any more of the
// writer's entries, because they are fenced, or one entry, because they are fenced and never had
// it. It does no I/O.
type veto struct {
	ackQuorum int
	silent    slots // Those that may have acknowledged, or may yet. A vacant slot never is.
}

func newVeto(ensemble []bookie.ID, ackQuorum int) veto {
	v := veto{ackQuorum: ackQuorum}
	for slot, id := range ensemble {
		if id != vacant {
			v.silent.add(slot)
		}
	}
	return v
}

// onAnswer records an explicit answer. An error, a timeout or a bad checksum is not one.
func (v *veto) onAnswer(slot int) { v.silent.remove(slot) }

// proven reports whether the silent bookies are too few for an ack quorum: R-A+1 have answered.
func (v *veto) proven() bool { return v.silent.count() < v.ackQuorum }

// settled is proven, or else that only forgotten bookies are silent. The operator has given up
// what only they had. They never count as an answer, since that could outvote a surviving copy.
func (v *veto) settled(forgotten slots) bool { return v.proven() || v.silent&^forgotten == 0 }

// recoveryStart returns the first entry that recovery must look for. Those before the last fragment
// were confirmed, though the bookies of that fragment may know nothing of them.
func recoveryStart(last fragment, confirmed bookie.EntryID) bookie.EntryID {
	return max(confirmed+1, last.First)
}
