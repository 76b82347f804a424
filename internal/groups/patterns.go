package groups

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// A scan says when a pattern was last held against the namespace's topics, and which those were.
type scan struct {
	at          time.Time
	fingerprint uint64
}

var fingerprintSeed = maphash.MakeSeed()

// CompilePattern takes RE2's syntax, like Kafka. A pattern has to match a whole name. It refuses, with
// ErrInvalidPattern, one that would be much work to match.
func CompilePattern(pattern string) (func(name string) bool, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("%w: it may have %d bytes", ErrInvalidPattern, maxPatternBytes)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w: %s", ErrInvalidPattern, err.Error())
	}
	if expandedSize(parsed) > maxPatternBytes {
		return nil, fmt.Errorf("%w: with its repetitions written out it may have %d elements", ErrInvalidPattern, maxPatternBytes)
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("%w: %s", ErrInvalidPattern, err.Error())
	}
	compiled.Longest()
	return func(name string) bool {
		span := compiled.FindStringIndex(name)
		return span != nil && span[1]-span[0] == len(name)
	}, nil
}

// expandedSize is what compiling a pattern, and matching it to one character, costs.
func expandedSize(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += expandedSize(sub) * max(re.Min, re.Max, 1)
	}
	return size
}

// claimScan returns the pattern that a heartbeat is to match before it is served, if any, and the
// fingerprint of the topics for which the group has its matches. The group may be nil.
func (g *consumerGroup) claimScan(now time.Time, req *ConsumerHeartbeat) (pattern string, known uint64) {
	if req.Epoch < joinEpoch {
		return "", 0
	}
	if g != nil {
		if m, _ := g.predecessor(req.Identity); m != nil {
			pattern = m.pattern
		}
	}
	update(&pattern, req.Pattern)
	if g == nil || g.matchers[pattern] == 0 {
		return pattern, 0
	}
	last := g.scans[pattern]
	if now.Sub(last.at) < refreshPause {
		return "", 0
	}
	g.scans[pattern] = scan{at: now, fingerprint: last.fingerprint}
	return pattern, last.fingerprint
}

// noteScan follows a heartbeat that was served with the matches of a scan.
func (g *consumerGroup) noteScan(pattern string, done scan) {
	g.scans[pattern] = done
	maps.DeleteFunc(g.scans, func(pattern string, _ scan) bool { return g.matchers[pattern] == 0 })
}

// match returns the names that a pattern matches, or nil if the namespace's topics have the known
// fingerprint. It may be slow, so no lock is held.
func (s *Service) match(ctx context.Context, namespace tenancy.NamespaceID, pattern string, known uint64, mayKnow func(string) bool) (map[string][]string, uint64, error) {
	topics := s.catalogue.Topics(namespace)
	if mayKnow != nil { // Before the fingerprint, so that a change of permissions causes a scan.
		topics = slices.DeleteFunc(slices.Clone(topics), func(t *cluster.Topic) bool { return !mayKnow(t.Name) })
	}
	var hash maphash.Hash
	hash.SetSeed(fingerprintSeed)
	for _, topic := range topics {
		maphash.WriteComparable(&hash, topic.ID)
	}
	if hash.Sum64() == known {
		return nil, known, nil
	}
	matches, err := CompilePattern(pattern)
	if err != nil {
		return nil, 0, err
	}
	var names []string
	for _, topic := range topics {
		if ctx.Err() != nil {
			return nil, 0, ErrNotCoordinator
		}
		// A pattern that caught the offsets topic unawares would feed a consumer its own commits.
		meant := !topic.Internal || topic.Listed() && strings.Contains(pattern, topic.Name)
		if meant && matches(topic.Name) {
			names = append(names, topic.Name)
		}
	}
	return map[string][]string{pattern: names}, hash.Sum64(), nil
}
