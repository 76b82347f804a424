package txn

import (
	"fmt"

	"github.com/terrace/terrace/internal/statelog"
)

const (
	// markerBytes is about what a marker takes on a bookie. It stays as long as its topic's records do.
	markerBytes = 140
	// Nothing can refuse a marker, so those that are owed may take only owedSpares times the spare
	// bytes. That is always enough for a transaction of maxParticipants.
	owedSpares = 32
)

// SetStorage applies storage quotas from here on.
func (s *Service) SetStorage(storage statelog.Storage) { s.storage.Set(storage) }

// owed counts the markers of the open transaction and of the one that is ending.
func (s *state) owed() int64 {
	switch {
	case s == nil:
		return 0
	case s.ending != nil:
		return int64(len(s.participants) + len(s.ending.participants))
	}
	return int64(len(s.participants))
}

// partitions counts the participants that are not groups.
func (s *state) partitions() int64 {
	if s == nil {
		return 0
	}
	return int64(len(s.participants) - countGroups(s.participants))
}

// admit never refuses the end of an open transaction. So it is when a partition joins one that its
// marker is paid for: an empty transaction takes room though no record passes the quotas.
func (s *shard) admit(current, next *state, growth int64) error {
	if current != nil && current.phase == phaseOngoing && next.phase != phaseOngoing {
		return nil
	}
	markers := max(0, next.partitions()-current.partitions()) * markerBytes
	room := s.space.Room(&s.service.storage, s.namespace, int64(s.savedBytes)+s.enlistedBytes, 0)
	if markers > 0 {
		room.LeftBytes -= room.SpareBytes / 2 // The other half is for transactions that only commit offsets.
	}
	var err error
	switch {
	case room.Full != nil && growth+markers > max(room.LeftBytes, 0):
		err = fmt.Errorf("%w: it takes no more transactions while %s", ErrNotAvailable, room.Full.Error())
	case room.Overdue:
		err = fmt.Errorf("%w: its log must be compacted first, since %s", ErrNotAvailable, room.Full.Error())
	case markers > 0 && (s.owedMarkers*markerBytes+markers)/owedSpares > room.SpareBytes:
		err = fmt.Errorf("%w: open transactions have more partitions than the namespace's storage quotas allow: end some", ErrNotAvailable)
	}
	if err != nil {
		s.space.Remeasure(&s.service.running, s.partition)
		return s.service.storage.Refuse(s.namespace, err)
	}
	s.enlistedBytes += markers
	_, _ = s.service.storage.Charge(s.namespace, int(markers))
	return nil
}
