package tenancy

import (
	"container/list"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxSeen bounds the accepted clients that a node remembers, and likewise the refused ones.
	maxSeen           = 512
	maxSeenIDBytes    = 256
	refusalLogsPerSec = 5
	refusalLogBurst   = 50
	// refusalLogEvery spaces the log lines about one client, which will retry without end.
	refusalLogEvery = time.Minute
)

// Sighting is a client ID that this node has routed lately, with the latest outcome.
type Sighting struct {
	Listener, ClientID string
	User               string // Empty without a login.
	Namespace          string // Empty when it was refused.
	By                 string
	Refusal            string
	Count              int64 // Times that it was routed.
	Last               time.Time
}

// Seen returns the clients that this node has routed lately: the refused, then the accepted, each newest first.
func (r *Registry) Seen() []Sighting { return r.seen.list() }

type seenKey struct {
	listener, clientID, user string
	refused                  bool
}

type seenEntry struct {
	key          seenKey
	decision     Decision
	count        int64
	last, logged time.Time
}

// seenList keeps refusals apart, so that a crowd of healthy clients cannot push them out.
type seenList struct {
	logs *rate.Limiter

	mu                sync.Mutex
	entries           map[seenKey]*list.Element
	accepted, refused list.List // Of *seenEntry, newest first.
}

func newSeenList() *seenList {
	return &seenList{logs: rate.NewLimiter(refusalLogsPerSec, refusalLogBurst), entries: map[seenKey]*list.Element{}}
}

func clip(clientID string) string { return clientID[:min(len(clientID), maxSeenIDBytes)] }

// note records a decision, and reports whether it is a refusal that is due to be logged.
func (s *seenList) note(key seenKey, d Decision, now time.Time) bool {
	key.clientID, key.refused = clip(key.clientID), d.Refusal != nil
	order := &s.accepted
	if key.refused {
		order = &s.refused
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	element := s.entries[key]
	if element == nil {
		key.clientID = strings.Clone(key.clientID) // Or it would pin the request's buffer.
		element = order.PushFront(&seenEntry{key: key})
		s.entries[key] = element
		if order.Len() > maxSeen {
			delete(s.entries, entryOf(order.Back()).key)
			order.Remove(order.Back())
		}
	}
	order.MoveToFront(element)
	entry := entryOf(element)
	entry.decision, entry.last = d, now
	entry.count++
	if !key.refused || now.Sub(entry.logged) < refusalLogEvery || !s.logs.AllowN(now, 1) {
		return false
	}
	entry.logged = now
	return true
}

func entryOf(element *list.Element) *seenEntry {
	entry, _ := element.Value.(*seenEntry)
	return entry
}

func (s *seenList) list() []Sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	sightings := make([]Sighting, 0, len(s.entries))
	for _, order := range []*list.List{&s.refused, &s.accepted} {
		for element := order.Front(); element != nil; element = element.Next() {
			entry := entryOf(element)
			sighting := Sighting{
				Listener: entry.key.listener, ClientID: entry.key.clientID, User: entry.key.user,
				By: entry.decision.By(), Count: entry.count, Last: entry.last,
			}
			if entry.key.refused {
				sighting.Refusal = entry.decision.Refusal.Error()
			} else {
				sighting.Namespace = entry.decision.Namespace.String()
			}
			sightings = append(sightings, sighting)
		}
	}
	return sightings
}
