package etcd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
)

const (
	// A member looks after itself at random times about this far apart, so members seldom
	// defragment at the same moment.
	maintenanceInterval = time.Second
	maintenanceTimeout  = time.Minute
	// maintenanceRest follows a failure, since the work is costly and would fail again.
	maintenanceRest = 30 * time.Second
	// promotionInterval is how often a learner asks whether it has caught up.
	promotionInterval = 50 * time.Millisecond
	// The file is rewritten once it is more than half empty, and that would free this much.
	minDefragmentBytes = 64 << 20
	// History is dropped early once the data fills this share of the quota, and the alarm is
	// lifted once the file is below it.
	fullPercent = 80
)

// space is what a member knows of its room.
type space struct {
	fileBytes, usedBytes, quotaBytes int64
	alarm                            bool // Some member has run out, and writes are refused.
}

func (s space) full(bytes int64) bool { return bytes > s.quotaBytes/100*fullPercent }

func (s space) wantsCompaction() bool { return s.alarm || s.full(s.usedBytes) }

func (s space) wantsDefragmentation() bool {
	free := s.fileBytes - s.usedBytes
	return free > s.usedBytes && free >= minDefragmentBytes || s.full(s.fileBytes) && !s.full(s.usedBytes)
}

func (s *Server) maintain() {
	s.promoteSelf()
	for pause(s.ctx, maintenanceInterval/2+rand.N(maintenanceInterval)) {
		select {
		case <-s.etcd.StoppingNotify():
			return
		default:
		}
		if err := s.reclaimSpace(); err != nil && s.ctx.Err() == nil {
			s.options.Log.Error().Err(err).Msg("etcd is short of space")
			pause(s.ctx, maintenanceRest)
		}
	}
}

// promoteSelf makes a learner a voter, which the leader allows once it has caught up.
func (s *Server) promoteSelf() {
	for alive := true; alive && s.learning(); alive = pause(s.ctx, promotionInterval) {
		ctx, cancel := context.WithTimeout(s.ctx, maxAttemptTimeout)
		_, err := s.etcd.PromoteMember(ctx, uint64(s.etcd.MemberID()))
		cancel()
		if err == nil {
			return
		}
		s.options.Log.Debug().Err(err).Msg("this node's etcd member cannot vote yet")
	}
}

// learning reports whether the member runs, and has no vote.
func (s *Server) learning() bool {
	select {
	case <-s.etcd.StoppingNotify():
		return false
	default:
		return !slices.Contains(s.voters(), s.etcd.MemberID())
	}
}

// Room returns the size that counts against the quota, at which etcd refuses writes. The file is
// longer, since it grows in steps.
func (s *Server) Room() (sizeBytes, quotaBytes int64) {
	return s.etcd.Backend().Size(), s.etcd.Cfg.QuotaBackendBytes
}

func (s *Server) space() space {
	backend := s.etcd.Backend()
	return space{backend.Size(), backend.SizeInUse(), s.etcd.Cfg.QuotaBackendBytes, len(s.spaceAlarms()) > 0}
}

func (s *Server) spaceAlarms() []*pb.AlarmMember {
	return slices.DeleteFunc(s.etcd.Alarms(), func(a *pb.AlarmMember) bool { return a.Alarm != pb.AlarmType_NOSPACE })
}

// reclaimSpace compacts and defragments as needed, and lifts the alarm once there is room.
func (s *Server) reclaimSpace() error {
	ctx, cancel := context.WithTimeout(s.ctx, maintenanceTimeout)
	defer cancel()
	if s.space().wantsCompaction() {
		_, err := s.etcd.Compact(ctx, &pb.CompactionRequest{Revision: s.etcd.KV().Rev(), Physical: true})
		if err != nil && !errors.Is(err, mvcc.ErrCompacted) {
			return fmt.Errorf("compacting: %w", err)
		}
		if err := s.etcd.Defragment(); err != nil {
			return fmt.Errorf("defragmenting: %w", err)
		}
		if now := s.space(); now.full(now.fileBytes) {
			return fmt.Errorf("%d bytes are in use, and writes stop at %d: delete topics or namespaces", now.usedBytes, now.quotaBytes)
		}
		return s.liftAlarms(ctx)
	}
	if s.space().wantsDefragmentation() {
		return s.etcd.Defragment()
	}
	return nil
}

// liftAlarms lifts every member's alarm, since one that is down cannot lift its own. All hold the
// same data, and one that is still short of space raises it again.
func (s *Server) liftAlarms(ctx context.Context) error {
	for _, alarm := range s.spaceAlarms() {
		lift := &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm}
		if _, err := s.etcd.Alarm(ctx, lift); err != nil {
			return fmt.Errorf("lifting the alarm: %w", err)
		}
		s.options.Log.Warn().Msg("etcd had run out of space, and takes writes again")
	}
	return nil
}
