package groups

import (
	"fmt"

	"github.com/terrace/terrace/internal/statelog"
)

// SetStorage applies storage quotas from here on.
func (s *Service) SetStorage(storage statelog.Storage) { s.storage.Set(storage) }

func (s *shard) room() statelog.Room {
	room := s.space.Room(&s.service.storage, s.namespace, int64(s.savedBytes+s.queuedGrowth+s.memberBytes), int64(s.queuedBytes))
	if room.Overdue || room.LeftBytes == 0 {
		s.space.Remeasure(&s.service.running, s.partition)
	}
	return room
}

// noRoom audits a refusal at a storage quota.
func (s *shard) noRoom(cause error) error { return s.service.storage.Refuse(s.namespace, cause) }

// memberRoom is by how much the members' subscriptions and assignments may grow.
func (s *shard) memberRoom() int {
	return int(min(int64(maxMemberBytes-s.memberBytes), s.room().LeftBytes))
}

// checkGrowth says whether a group whose members take some bytes may grow, given memberRoom.
func checkGrowth(growth, groupBytes, roomBytes int) error {
	if growth > max(min(roomBytes, maxGroupBytes-groupBytes), 0) {
		return fmt.Errorf("%w: subscriptions and assignments may take %d bytes in a group, and %d in a coordinator's groups, or less at a storage quota",
			ErrGroupFull, maxGroupBytes, maxMemberBytes)
	}
	return nil
}

// checkMembership comes before a request that may write a group's members.
func (s *shard) checkMembership() error {
	if err := s.checkBacklog(); err != nil {
		return err
	}
	return s.checkStorage(0)
}

// checkStorage takes what a write adds to the state.
func (s *shard) checkStorage(growth int) error {
	switch room := s.room(); {
	case int64(growth) > room.LeftBytes:
		return s.seekRoom(s.noRoom(fmt.Errorf("%w: a coordinator may grow by %d bytes while %s", ErrOffsetsFull, room.SpareBytes, room.Full.Error())))
	case room.Overdue:
		return s.noRoom(fmt.Errorf("%w: its log must be compacted first, since %s", ErrNotAvailable, room.Full.Error()))
	}
	return nil
}

// checkPending bounds the offsets of open transactions, which many producers could pile up on the
// same partitions. One commit passes whatever its size, or a large one never would.
func (s *shard) checkPending() error {
	if room := s.room(); room.OverBytes > room.SpareBytes {
		return s.noRoom(fmt.Errorf("%w: open transactions must end first, since %s", ErrNotAvailable, room.Full.Error()))
	}
	return nil
}
