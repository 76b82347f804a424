package access

import (
	"net/netip"
	"sync"
	"time"
)

// Failed logins slow the later ones from their source, and from nowhere else. Nothing is ever refused
// for them, so a guesser cannot lock a user out, even from behind the same address.
const (
	// The delay for one name doubles with each failure, from firstDelay to maxNameDelay.
	firstDelay   = 100 * time.Millisecond
	maxNameDelay = 2 * time.Second
	// That for all names doubles with each failuresPerStep, up to maxSourceDelay. It is the lesser,
	// since one client with an old password shares its address with others.
	failuresPerStep = 10
	maxSourceDelay  = 500 * time.Millisecond

	failureMemory      = 5 * time.Minute
	maxFailureCounters = 16384
	// ipv6SourceBits is the prefix that counts as one source: one machine can have all of it.
	ipv6SourceBits = 64
)

// SourceOf returns the part of a caller's address, host:port, by which limits on logins count it.
func SourceOf(address string) string {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return address
	}
	host := parsed.Addr().Unmap()
	if host.Is6() {
		return netip.PrefixFrom(host, ipv6SourceBits).Masked().String()
	}
	return host.String()
}

type failureKey struct {
	source, user string
	anyUser      bool
}

type failureCount struct {
	count int
	last  time.Time
}

type failures struct {
	mu     sync.Mutex
	counts map[failureKey]failureCount
}

// note takes in an attempt, and returns how long its answer is to wait.
func (f *failures) note(address, user string, failed bool, now time.Time) time.Duration {
	source := SourceOf(address)
	f.mu.Lock()
	defer f.mu.Unlock()
	ofName := f.countLocked(failureKey{source: source, user: user}, failed, now)
	ofSource := f.countLocked(failureKey{source: source, anyUser: true}, failed, now)
	return max(doubled(ofName, maxNameDelay), doubled(ofSource/failuresPerStep, maxSourceDelay))
}

func (f *failures) countLocked(key failureKey, failed bool, now time.Time) int {
	entry, known := f.counts[key]
	if now.Sub(entry.last) > failureMemory {
		entry.count = 0
	}
	if !failed {
		return entry.count
	}
	if f.counts == nil {
		f.counts = map[failureKey]failureCount{}
	}
	if !known && len(f.counts) >= maxFailureCounters {
		for other := range f.counts { // One at random, so that a guesser cannot choose its own.
			delete(f.counts, other)
			break
		}
	}
	f.counts[key] = failureCount{entry.count + 1, now}
	return entry.count + 1
}

func doubled(steps int, limit time.Duration) time.Duration {
	if steps == 0 {
		return 0
	}
	const enoughDoublings = 10
	return min(firstDelay<<min(steps-1, enoughDoublings), limit)
}
