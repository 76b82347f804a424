package bookie

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// The reserve is a share of a file system or of the disk limit. Normal entries leave all of
	// it free. Drain and repair entries leave a quarter, for the catalog and for other programs.
	reserveShare    = 16
	maxReserveBytes = 1 << 30
	// resumeBytes must be free on every file system before writing resumes after ENOSPC.
	resumeBytes = 256 << 10
)

var errDiskFull = fmt.Errorf("%w: its disk is full or at its limit", ErrReadOnly)

// space is the bookie's accounts, guarded by Bookie.mu.
type space struct {
	volumes      []*volume
	limitBytes   int64 // Zero for none.
	usedBytes    int64
	accountBytes map[Account]int64
	nextDir      int
	wasFull      bool
}

// volume is a file system with the journal or ledgers on it.
type volume struct {
	path         string
	device       uint64
	holdsLedgers bool
	// capacityBytes is what its ledgers could take, as last measured.
	capacityBytes, reserveBytes int64
	// usedBytes counts the write buffers of its ledgers too, and fileBytes does not.
	usedBytes, fileBytes int64
}

func reserveOf(totalBytes int64) int64 { return min(totalBytes/reserveShare, maxReserveBytes) }

// volumeOf finds or adds the file system of a directory.
func (b *Bookie) volumeOf(dir string) (v *volume, totalBytes int64, err error) {
	found, err := b.disk.Volume(dir)
	if err != nil {
		return nil, 0, err
	}
	for _, known := range b.space.volumes {
		if known.device == found.Device {
			return known, found.TotalBytes, nil
		}
	}
	v = &volume{path: dir, device: found.Device, capacityBytes: found.FreeBytes, reserveBytes: reserveOf(found.TotalBytes)}
	b.space.volumes = append(b.space.volumes, v)
	return v, found.TotalBytes, nil
}

// recount brings the totals up to date with a ledger. The caller holds b.mu.
func (b *Bookie) recount(l *ledger) {
	usage, damaged := l.usage()
	if growth := usage.diskBytes() - l.counted.diskBytes(); growth != 0 {
		b.space.usedBytes += growth
		l.dir.volume.usedBytes += growth
		if b.space.accountBytes[l.account] += growth; b.space.accountBytes[l.account] == 0 {
			delete(b.space.accountBytes, l.account)
		}
	}
	l.dir.volume.fileBytes += usage.fileBytes - l.counted.fileBytes
	if b.bufferBytes >= b.limits.bufferBytes {
		b.journalWake.Signal() // It may be waiting for buffers to shrink.
	}
	b.bufferBytes += usage.memoryBytes - l.counted.memoryBytes
	l.counted = usage
	if damaged {
		b.damaged[l.id] = struct{}{}
	} else if !l.deleted {
		delete(b.damaged, l.id)
	}
	if b.checkpointIsDue() {
		b.wakeCheckpoint()
	}
}

func keptBytes(reserveBytes int64, class Class) int64 {
	if class == ClassNormal {
		return reserveBytes
	}
	return reserveBytes / 4
}

func (v *volume) room(class Class) int64 {
	return v.capacityBytes - v.usedBytes - keptBytes(v.reserveBytes, class)
}

func (b *Bookie) roomUnderLimit(class Class) int64 {
	s := &b.space
	if s.limitBytes == 0 {
		return math.MaxInt64
	}
	return s.limitBytes - journalFiles*b.limits.journalFileBytes - s.usedBytes - keptBytes(reserveOf(s.limitBytes), class)
}

func (b *Bookie) room(v *volume, class Class) int64 {
	return min(v.room(class), b.roomUnderLimit(class)) - b.queuedBytes
}

// hasRoom lets the last normal entry reach into the reserve, so that entries are refused
// when Status says so, and not by their size.
func (b *Bookie) hasRoom(v *volume, class Class, bytes int64) bool {
	return b.room(v, class) > 0 && b.room(v, ClassDrain) >= bytes
}

// chooseDir takes the directories in turn, and passes over full ones while others have room.
func (b *Bookie) chooseDir() *ledgerDir {
	roomiest := b.dirs[0]
	for range b.dirs {
		b.space.nextDir = (b.space.nextDir + 1) % len(b.dirs)
		dir := b.dirs[b.space.nextDir]
		if dir.volume.room(ClassNormal) > dir.volume.reserveBytes {
			return dir
		}
		if dir.volume.room(ClassNormal) > roomiest.volume.room(ClassNormal) {
			roomiest = dir
		}
	}
	return roomiest
}

// freeBytes is the room for normal entries. The caller holds b.mu.
func (b *Bookie) freeBytes() int64 {
	var free int64
	for _, v := range b.space.volumes {
		if v.holdsLedgers {
			free += max(0, v.room(ClassNormal))
		}
	}
	return max(0, min(free, b.roomUnderLimit(ClassNormal))-b.queuedBytes)
}

// SetDiskLimit changes Options.DiskLimitBytes, for a node that shares its limit with other data.
// Zero removes the limit, and a negative one leaves no room.
func (b *Bookie) SetDiskLimit(bytes int64) {
	if bytes < 0 {
		bytes = 1
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.space.limitBytes = bytes
}

func (b *Bookie) watchSpace(ctx context.Context) {
	ticker := time.NewTicker(spaceInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			b.measureSpace()
		case <-ctx.Done():
			return
		}
	}
}

// measureSpace learns what other programs have taken or freed, and ends a pause if it can.
func (b *Bookie) measureSpace() {
	resume := true
	for _, v := range b.space.volumes {
		b.mu.Lock()
		before := v.fileBytes
		b.mu.Unlock()
		found, err := b.disk.Volume(v.path)
		b.mu.Lock()
		if err == nil {
			// Files may have grown or gone meanwhile; the lesser figure errs towards full.
			v.capacityBytes, v.reserveBytes = found.FreeBytes+min(before, v.fileBytes), reserveOf(found.TotalBytes)
		}
		resume = resume && err == nil && v.capacityBytes-v.usedBytes >= resumeBytes
		b.mu.Unlock()
	}
	b.mu.Lock()
	resumed := resume && b.pause != nil && b.failure == nil
	if resumed {
		b.pause = nil
		b.wakeCheckpoint()
	}
	wasFull, full := b.space.wasFull, b.freeBytes() == 0
	b.space.wasFull = full
	b.journalQueue.forgetIdle()
	b.fileQueue.forgetIdle()
	b.mu.Unlock()
	if full && !wasFull {
		b.log.Warn().Msg("bookie is read-only: its disk is full or at its limit")
	} else if !full && (wasFull || resumed) {
		b.log.Info().Msg("bookie has room again")
	}
}

// Status implements Service. Capacity and free space leave out the journal and the reserve.
func (b *Bookie) Status(context.Context) (Status, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return Status{}, errBookieClosed
	}
	status := b.summary()
	status.AccountBytes = maps.Clone(b.space.accountBytes)
	// A map's order varies, so each damaged ledger gets its turn.
	for id := range b.damaged {
		if status.Damaged = append(status.Damaged, id); len(status.Damaged) == maxListedDamaged {
			break
		}
	}
	slices.Sort(status.Damaged)
	return status, nil
}

// summary is a Status without its lists. The caller holds b.mu.
func (b *Bookie) summary() Status {
	status := Status{FreeBytes: b.freeBytes(), UsedBytes: b.space.usedBytes, Ledgers: len(b.ledgers)}
	status.CapacityBytes = status.UsedBytes + status.FreeBytes
	if err := b.stopped(); err != nil {
		status.ReadOnly = err.Error()
	} else if status.FreeBytes == 0 {
		status.ReadOnly = errDiskFull.Error()
	}
	return status
}
