package quota

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	maxNameBytes = 1024
	// requestsPerPercent turns request_percentage into a number: a request stands for 0.1 ms of a thread.
	requestsPerPercent = 100
	// maxValue keeps a limit within an int64.
	maxValue = 1e16
)

// ErrInvalid is in the error for a client quota that cannot be set.
var ErrInvalid = errors.New("invalid client quota")

// clientKeys are Kafka's names for the rates that a client quota can limit.
var clientKeys = [rates]string{produceBytes: "producer_byte_rate", fetchBytes: "consumer_byte_rate", requests: "request_percentage"}

// A Name is one part of an Entity. The zero value is a part that the entity does not have.
type Name struct {
	Present bool   `json:"present,omitempty"`
	Default bool   `json:"default,omitempty"` // It stands for each name that has no quota of its own.
	Text    string `json:"text,omitempty"`
}

// An Entity is what Kafka sets a client quota on: a user, a client ID, or a client ID of a user.
type Entity struct {
	User     Name `json:"user,omitzero"`
	ClientID Name `json:"client_id,omitzero"`
}

// String describes the entity in a message.
func (e Entity) String() string {
	var parts []string
	for i, name := range [...]Name{e.User, e.ClientID} {
		switch kind := [...]string{"user", "client ID"}[i]; {
		case name.Default:
			parts = append(parts, "the default "+kind)
		case name.Present:
			parts = append(parts, fmt.Sprintf("%s %q", kind, name.Text))
		}
	}
	return strings.Join(parts, " with ")
}

func (e Entity) hash() uint64 { return hashOf(e.String()) }

// A Rule is the client quotas of one entity, by Kafka's keys. Its map is shared: do not change it.
type Rule struct {
	Entity Entity             `json:"entity"`
	Values map[string]float64 `json:"values"`
}

// A Setting sets or removes one value of a Rule.
type Setting struct {
	Key    string
	Value  float64
	Remove bool
}

// String describes the setting in the audit log.
func (s Setting) String() string {
	if s.Remove {
		return "-" + s.Key
	}
	return s.Key + "=" + strconv.FormatFloat(s.Value, 'f', -1, 64)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func validate(entity Entity, settings []Setting) error {
	if !entity.User.Present && !entity.ClientID.Present {
		return invalid("name a user, a client ID or both")
	}
	for _, name := range [...]Name{entity.User, entity.ClientID} {
		if len(name.Text) > maxNameBytes || strings.ToValidUTF8(name.Text, "") != name.Text {
			return invalid("a name must be UTF-8, of at most %d bytes", maxNameBytes)
		}
	}
	seen := map[string]bool{}
	for _, s := range settings {
		switch {
		case !s.Remove && (s.Key == "" || !slices.Contains(clientKeys[:], s.Key)):
			return invalid("the keys are producer_byte_rate, consumer_byte_rate and request_percentage, not %.64q", s.Key)
		case seen[s.Key]:
			return invalid("%.64q is given twice", s.Key)
		case s.Remove:
		case math.IsNaN(s.Value) || math.IsInf(s.Value, 0) || s.Value <= 0:
			return invalid("%s must be a number above 0, not %v", s.Key, s.Value)
		case s.Key != clientKeys[requests] && s.Value != math.Trunc(s.Value):
			return invalid("%s must be a whole number, not %v", s.Key, s.Value)
		}
		seen[s.Key] = true
	}
	return nil
}

// A ruleSet is one namespace's client quotas. It is immutable, and nil if there are none.
type ruleSet struct {
	byEntity map[Entity]storedRule
	bytes    int64
}

func (s *ruleSet) size() int64 {
	if s == nil {
		return 0
	}
	return s.bytes
}

func (s *ruleSet) all() map[Entity]storedRule {
	if s == nil {
		return nil
	}
	return s.byEntity
}

// sharers finds the rule for a client, in Kafka's order of precedence. It returns the names of the
// client that the rule goes by: all clients that have those share the quota.
func (s *ruleSet) sharers(user, clientID string, r rate) (Entity, bool) {
	u, c, other := Name{Present: true, Text: user}, Name{Present: true, Text: clientID}, Name{Present: true, Default: true}
	for _, e := range [...]Entity{{u, c}, {u, other}, {User: u}, {other, c}, {other, other}, {User: other}, {ClientID: c}, {ClientID: other}} {
		if s.limit(e, r) == 0 {
			continue
		}
		if e.User.Present {
			e.User = u
		}
		if e.ClientID.Present {
			e.ClientID = c
		}
		return e, true
	}
	return Entity{}, false
}

// limitFor returns the limit of those that sharers described, or zero.
func (s *ruleSet) limitFor(sharers Entity, r rate) int64 {
	u, c := sharers.User, sharers.ClientID
	otherUser, otherClient := Name{Present: u.Present, Default: u.Present}, Name{Present: c.Present, Default: c.Present}
	return cmp.Or(s.limit(sharers, r), s.limit(Entity{u, otherClient}, r),
		s.limit(Entity{otherUser, c}, r), s.limit(Entity{otherUser, otherClient}, r))
}

func (s *ruleSet) limit(e Entity, r rate) int64 {
	value := s.all()[e].Values[clientKeys[r]]
	if r == requests {
		value *= requestsPerPercent
	}
	return int64(math.Ceil(min(max(value, 0), maxValue)))
}
