package kafkaproto

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy/acl"
)

const (
	maxSessionsPerConn = 4
	// sessionEntryBytes is what one partition of a session is taken to cost, beside its name.
	sessionEntryBytes = 384

	noSession    = 0  // As a session ID.
	initialEpoch = 0  // Asks for a new session.
	finalEpoch   = -1 // Asks for none.
)

// A fetchSession is the partitions that a consumer fetches (KIP-227). It belongs to one
// connection, and so to one namespace. A fetch without a session has one of its own.
//
// Partitions tell the session when they change, so a fetch looks only at those.
// Invariant: an entry that may have something to report is in carried or in changed.
type fetchSession struct {
	fetcher *fetcher
	id      int32
	epoch   int32 // That the next request must have.
	byID    bool
	entries map[fetchKey]*fetchEntry
	bytes   int
	memory  grant
	// watching is false while a fetch with no session may still be answered at once.
	watching bool
	// carried are looked at first: those left out of the last reply, then those in it.
	carried []*fetchEntry
	passes  uint64

	mu      sync.Mutex
	changed []*fetchEntry
}

type fetchKey struct {
	topic topicRef
	index int32
}

func (k fetchKey) bytes() int { return sessionEntryBytes + len(k.topic.name) }

// A fetchEntry is one partition of a session.
type fetchEntry struct {
	session *fetchSession
	queued  bool // It is in session.changed. Guarded by session.mu.
	removed bool

	// What the client asks for.
	offset           int64
	maxBytes         int
	epoch            int32
	lastFetchedEpoch int32

	id      cluster.PartitionID
	source  *partition.Partition // Nil until it is found, and once it has stopped.
	watched bool
	told    partition.Offsets // What the client last heard.

	// The current fetch's findings.
	fetchResult
	touched bool
	state   entryState
	pass    uint64 // The last of session.passes that looked at it.
}

// Changed implements partition.Watcher.
func (e *fetchEntry) Changed() {
	s := e.session
	s.mu.Lock()
	first := !e.queued
	if first {
		e.queued = true
		s.changed = append(s.changed, e)
	}
	s.mu.Unlock()
	if first {
		s.fetcher.signal()
	}
}

func (e *fetchEntry) detach() {
	if e.watched {
		e.source.Unwatch(e)
	}
	e.source, e.watched = nil, false
}

// takeChanged appends the entries that have changed since the last call.
func (s *fetchSession) takeChanged(dst []*fetchEntry) []*fetchEntry {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.changed {
		e.queued = false
	}
	dst = append(dst, s.changed...)
	s.changed = emptied(s.changed)
	return dst
}

// postpone leaves a request's changes to the next fetch, and keeps the list of them bounded.
func (s *fetchSession) postpone() {
	if len(s.carried) > 2*len(s.entries) {
		s.carried = slices.AppendSeq(emptied(s.carried), maps.Values(s.entries))
	}
}

func emptied[T any](list []T) []T {
	clear(list)
	return list[:0]
}

// update applies a request, and reports whether there is memory to keep the session.
func (s *fetchSession) update(req *kmsg.FetchRequest) bool {
	for i := range req.Topics {
		topic := &req.Topics[i]
		for j := range topic.Partitions {
			wanted := &topic.Partitions[j]
			e := s.entry(s.key(topic.Topic, topic.TopicID, wanted.Partition))
			e.offset, e.maxBytes = wanted.FetchOffset, max(int(wanted.PartitionMaxBytes), 0)
			e.epoch, e.lastFetchedEpoch = wanted.CurrentLeaderEpoch, wanted.LastFetchedEpoch
			s.carried = append(s.carried, e)
		}
	}
	for _, topic := range req.ForgottenTopics {
		for _, index := range topic.Partitions {
			key := s.key(topic.Topic, topic.TopicID, index)
			if e := s.entries[key]; e != nil {
				e.detach()
				e.removed = true
				delete(s.entries, key)
				s.bytes -= key.bytes()
			}
		}
	}
	return req.SessionEpoch != finalEpoch && s.memory.tryResize(s.bytes)
}

func (s *fetchSession) key(name string, id cluster.TopicID, index int32) fetchKey {
	return fetchKey{topicRef{name: name, id: id, byID: s.byID, need: acl.Read}, index}
}

func (s *fetchSession) entry(key fetchKey) *fetchEntry {
	e := s.entries[key]
	if e == nil {
		e = &fetchEntry{session: s, told: unknownOffsets, fetchResult: fetchResult{fetchKey: key}}
		s.entries[key] = e
		s.bytes += key.bytes()
	}
	return e
}

// sessionFor returns a request's session, brought up to date, and whether the reply is
// to list every partition.
func (f *fetcher) sessionFor(sc *scope, req *kmsg.FetchRequest) (s *fetchSession, full bool, err error) {
	at := slices.IndexFunc(f.sessions, func(s *fetchSession) bool { return s.id == req.SessionID })
	if req.SessionEpoch == initialEpoch || req.SessionEpoch == finalEpoch {
		if at >= 0 {
			f.drop(f.sessions[at])
		}
		return f.open(sc, req), true, nil
	}
	if at < 0 {
		return nil, false, kerr.FetchSessionIDNotFound
	}
	switch s = f.sessions[at]; {
	case s.epoch != req.SessionEpoch:
		return nil, false, kerr.InvalidFetchSessionEpoch
	case s.byID != fetchesByID(req.Version):
		return nil, false, kerr.FetchSessionTopicIDError
	case !s.update(req):
		f.drop(s)
		return nil, false, kerr.FetchSessionIDNotFound
	}
	f.sessions = slices.Delete(f.sessions, at, at+1)
	if len(s.entries) == 0 {
		s.id = noSession
		return s, false, nil
	}
	f.sessions = append(f.sessions, s)
	s.epoch = s.epoch%math.MaxInt32 + 1
	return s, false, nil
}

// open starts a session. Its ID is noSession if none was asked for, or memory is short.
func (f *fetcher) open(sc *scope, req *kmsg.FetchRequest) *fetchSession {
	s := &fetchSession{
		fetcher: f, epoch: 1, byID: fetchesByID(req.Version), entries: make(map[fetchKey]*fetchEntry),
		memory: grant{pool: &sc.server.memory.sessions, account: sc.namespace.ID},
	}
	req.ForgottenTopics = nil // They have no meaning in a full fetch.
	if !s.update(req) {
		return s
	}
	if len(f.sessions) == maxSessionsPerConn {
		f.drop(f.sessions[0])
	}
	s.id, s.watching = rand.Int32N(math.MaxInt32)+1, true
	f.sessions = append(f.sessions, s)
	return s
}

func (f *fetcher) drop(s *fetchSession) {
	for _, e := range s.entries {
		e.detach()
	}
	s.memory.release()
	f.sessions = slices.DeleteFunc(f.sessions, func(other *fetchSession) bool { return other == s })
}

func fetchesByID(version int16) bool { return version >= 13 }
