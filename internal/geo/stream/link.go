package stream

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const (
	// What has failed more than once in a row is tried again after a pause that doubles between these.
	firstPause = 50 * time.Millisecond
	lastPause  = 2 * time.Second
	// pausePerLane lengthens the last pause, so that a link whose partitions all fail opens 500 a second.
	pausePerLane = 2 * time.Millisecond
	// steadyAfter is how long a session with nothing to send must last for its end to be a first failure.
	steadyAfter = 10 * time.Second
	// idleStreamTimeout closes a stream that carries no partition.
	idleStreamTimeout = 10 * time.Second
)

// A link sends this broker's partitions of one namespace to one remote.
type link struct {
	Link
	service   *Service
	reads     chan struct{}
	sentBytes prometheus.Counter
	ctx       context.Context
	cancel    context.CancelFunc

	measuring sync.Mutex // Guards the lanes' gauges. It is taken before mu.

	// mu guards the rest, and all of the lanes, streams and sessions that does not say otherwise.
	// It is never held across I/O, and is taken before a partition's lock.
	mu       sync.Mutex
	lanes    map[*partition.Partition]*lane
	stirred  map[*lane]struct{} // Those that the remote may be behind.
	troubled map[*lane]string
	streams  map[cluster.NodeID]*outbound
	flowing  int
	failures int    // Of streams, in a row.
	problem  string // Why the last one failed.
	// The remote, and all remotes, have what was appended before these. They are zero while that is unknown.
	ownSettled, allSettled time.Time
}

// A lane sends one partition, in one role, through a session at a time.
type lane struct {
	link   *link
	source *partition.Partition
	terms  terms
	gauge  partition.Gauge

	session  *session // Nil while it rests, and once it is closed.
	rest     *time.Timer
	failures int
	closed   bool
	stirs    int       // Counts the changes of the source.
	caughtUp time.Time // The remote had all that was appended before this.
	// accounted is the offset below which no record is reported as missed.
	accounted int64
}

// terms are those settings whose change starts a lane anew.
type terms struct {
	mirror bool
	term   tenancy.Term
}

func termsOf(settings *partition.Settings) terms {
	return terms{settings.Role != partition.RoleActive, settings.Term()}
}

// newLink is called with the service's mu held.
func newLink(s *Service, key Link) *link {
	l := &link{
		Link: key, service: s, reads: s.reads[key.Remote], sentBytes: s.batchBytes.WithLabelValues(key.Remote, "sent"),
		lanes: map[*partition.Partition]*lane{}, stirred: map[*lane]struct{}{}, troubled: map[*lane]string{},
		streams: map[cluster.NodeID]*outbound{},
	}
	l.ctx, l.cancel = context.WithCancel(s.ctx)
	return l
}

func (l *link) close() {
	l.cancel()
	l.carry(nil)
}

// carry leaves the link with a lane for each of these partitions. Nothing else changes the set of
// lanes, so it looks through them without mu, which their producers' acknowledgements need.
func (l *link) carry(partitions []*partition.Partition) {
	wanted := make(map[*partition.Partition]bool, len(partitions))
	for _, p := range partitions {
		wanted[p] = true
	}
	for p, ln := range l.lanes {
		if !wanted[p] || ln.terms != termsOf(p.Settings()) {
			ln.close()
		}
	}
	for _, p := range partitions {
		if l.lanes[p] == nil {
			l.add(p)
		}
	}
}

func (l *link) add(p *partition.Partition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ln := &lane{link: l, source: p, terms: termsOf(p.Settings())}
	l.lanes[p], l.stirred[ln] = ln, struct{}{}
	l.ownSettled, l.allSettled = time.Time{}, time.Time{}
	p.Watch(ln)
	ln.attach(cluster.NoNode)
}

func (ln *lane) close() {
	l := ln.link
	l.mu.Lock()
	defer l.mu.Unlock()
	ln.closed = true
	ln.source.Unwatch(ln)
	if ln.rest != nil {
		ln.rest.Stop()
	}
	if ln.session != nil {
		ln.session.detach(true)
	}
	delete(l.lanes, ln.source)
	delete(l.stirred, ln)
	delete(l.troubled, ln)
}

// Changed implements partition.Watcher.
func (ln *lane) Changed() {
	l := ln.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, stirred := l.stirred[ln]; !stirred && !ln.closed {
		l.stirred[ln], ln.caughtUp = struct{}{}, time.Now()
	}
	if ln.stirs++; ln.session != nil {
		ln.session.wake()
	}
}

// allowed reports whether the settings, as they are this moment, let the lane send.
func (ln *lane) allowed() bool {
	settings := ln.source.Settings()
	return settings.SendsTo(ln.link.Remote) && termsOf(settings) == ln.terms
}

// attach begins a session on the stream to a broker.
func (ln *lane) attach(broker cluster.NodeID) {
	l := ln.link
	if ln.closed || l.ctx.Err() != nil {
		return
	}
	if l.streams[broker] == nil {
		l.streams[broker] = newOutbound(l, broker)
	}
	ln.session = l.streams[broker].begin(ln)
}

// retry follows the end of a session.
func (ln *lane) retry(broker cluster.NodeID, problem string) {
	l := ln.link
	if problem != "" {
		settings := ln.source.Settings()
		if problem = fmt.Sprintf("topic %s, partition %d: %s", settings.Topic.Name, ln.source.ID().Index, problem); l.troubled[ln] != problem {
			l.service.troubles.Info().Stringer("namespace", settings.Namespace).Str("remote", l.Remote).Str("reason", problem).Msg("cannot replicate yet")
		}
		l.troubled[ln] = problem
	}
	pause := pauseAfter(ln.failures, lastPause+pausePerLane*time.Duration(len(l.lanes)))
	ln.failures++
	ln.rest = time.AfterFunc(pause, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		ln.attach(broker)
	})
}

func pauseAfter(failures int, most time.Duration) time.Duration {
	if failures == 0 {
		return 0
	}
	return min(firstPause<<min(failures-1, 16), most)
}

// measure also returns the time before which the remote lacks nothing, or zero.
func (l *link) measure() (status Status, settled time.Time) {
	l.measuring.Lock()
	defer l.measuring.Unlock()
	l.mu.Lock()
	status = Status{Link: l.Link, Partitions: len(l.lanes), Flowing: l.flowing}
	for _, status.Problem = range l.troubled {
		break
	}
	if l.flowing < len(l.lanes) && l.problem != "" {
		status.Problem = l.problem
	}
	stirred := slices.Collect(maps.Keys(l.stirred))
	l.mu.Unlock()

	now, known := time.Now(), true
	for _, ln := range stirred {
		lag, err := ln.measure(now)
		if known = known && err == nil; lag.Records > 0 {
			status.Records, status.Bytes, status.Age = status.Records+lag.Records, status.Bytes+lag.Bytes, max(status.Age, now.Sub(lag.Since))
		}
	}
	if known {
		settled = now.Add(-status.Age)
	}
	return status, settled
}

func (ln *lane) measure(now time.Time) (partition.Lag, error) {
	l := ln.link
	l.mu.Lock()
	stirs := ln.stirs
	l.mu.Unlock()
	lag, err := ln.gauge.Measure(ln.source, l.Remote)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err != nil:
	case lag.Records == 0:
		if ln.caughtUp = now; ln.stirs == stirs && (ln.session == nil || !ln.session.owesSkip()) {
			delete(l.stirred, ln)
		}
	case lag.Since.Before(ln.caughtUp):
		lag.Since = ln.caughtUp
	}
	return lag, err
}

// tend has the sessions tell of the offsets that they have passed over, and closes idle streams.
func (l *link) tend(ownSettled, allSettled time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ownSettled, l.allSettled = ownSettled, allSettled
	for ln := range l.stirred {
		if s := ln.session; s != nil && s.owesSkip() {
			s.skipDue = true
			s.wake()
		}
	}
	for broker, o := range l.streams {
		if len(o.sessions) > 0 {
			o.usedAt = time.Now()
		} else if time.Since(o.usedAt) > idleStreamTimeout {
			delete(l.streams, broker)
			o.cancel(nil)
		}
	}
}

func (l *link) beat() beatMessage {
	ago := func(t time.Time) int64 {
		if t.IsZero() {
			return -1
		}
		return time.Since(t).Milliseconds()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return beatMessage{ago(l.ownSettled), ago(l.allSettled)}
}

func (l *link) drained() (ids []cluster.PartitionID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for p, ln := range l.lanes {
		if end, frozen := p.Frozen(); frozen && ln.allowed() && ln.session != nil && ln.session.phase == flowing && ln.session.acked >= end {
			ids = append(ids, p.ID())
		}
	}
	return ids
}
