package archiving

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/fnv"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

const (
	// saveEvery is how often the controller looks for namespaces whose state has changed.
	saveEvery = 10 * time.Second
	// maxSaves bounds the namespaces of one store that are saved at once.
	maxSaves = 4
	// expiryEvery spaces the listings that look for a namespace's expired Parquet files.
	expiryEvery = 10 * time.Minute
)

var errNotController = errors.New("this broker is not the controller")

// keeper is what the controller remembers of the namespaces that it saves.
type keeper struct {
	stores     turns[string] // So that a store which hangs holds up no other.
	namespaces turns[tenancy.NamespaceID]
	// recorded has those that had a store when this term began. Only keepAll's goroutine uses it.
	recorded map[tenancy.NamespaceID]bool

	mu   sync.Mutex
	kept map[tenancy.NamespaceID]kept
}

// kept is a namespace as it was last saved.
type kept struct {
	sighting
	contents [sha256.Size]byte
	// expiry is the sum of the offsets from which its partitions are kept, so it rises with any.
	expiry           int64
	tidied, nextTidy time.Time // The second is zero if there is no need.
}

// sighting is cheap to take, and differs if the state may. Its pointers are to snapshots.
type sighting struct {
	namespace *tenancy.Namespace
	topics    []*cluster.Topic
	digest    uint64
}

func (k *keeper) get(id tenancy.NamespaceID) kept {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.kept[id]
}

func (k *keeper) set(id tenancy.NamespaceID, last kept) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.kept == nil {
		k.kept = map[tenancy.NamespaceID]kept{}
	}
	k.kept[id] = last
}

func (k *keeper) forget(drop func(tenancy.NamespaceID) bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.kept, func(id tenancy.NamespaceID, _ kept) bool { return drop(id) })
}

func (k kept) mustTidy() bool { return !k.nextTidy.IsZero() && !time.Now().Before(k.nextTidy) }

func (k *kept) tidyBy(deadline time.Time) {
	if k.nextTidy.IsZero() || deadline.Before(k.nextTidy) {
		k.nextTidy = deadline
	}
}

// keepAll starts to save the namespaces that may have changed. An idle one costs no I/O of its own.
func (s *Service) keepAll() {
	ctx, cancel := context.WithTimeout(s.ctx, saveEvery)
	defer cancel()
	namespaces := s.namespacesToKeep(ctx)
	if len(namespaces) == 0 {
		return
	}
	replies, _ := askBrokers(ctx, s, methodDigests, s.answerDigests, struct{}{}) // The sums change again when a broker is back.
	byStore := map[string][]sighting{}
	for _, n := range namespaces {
		seen := sighting{namespace: n, topics: s.userTopics(n.ID), digest: s.options.Groups.Configs().Digest(n.ID)}
		for _, reply := range replies {
			seen.digest += reply[n.ID]
		}
		last := s.keeper.get(n.ID)
		if last.namespace != n || last.digest != seen.digest || !slices.Equal(last.topics, seen.topics) || last.mustTidy() {
			byStore[n.Policy.OffloadStore] = append(byStore[n.Policy.OffloadStore], seen)
		}
	}
	for store, due := range byStore {
		s.keeper.stores.spawn(&s.running, store, func() { s.keepEach(due) })
	}
}

// namespacesToKeep includes those that no longer offload, since their stores still hold what they did.
func (s *Service) namespacesToKeep(ctx context.Context) []*tenancy.Namespace {
	k, controller := &s.keeper, s.isController()
	if k.forget(func(id tenancy.NamespaceID) bool { return !controller || s.options.Tenancy.Gone(id) }); !controller {
		k.recorded = nil
	}
	if !s.leads() {
		return nil
	}
	if k.recorded == nil {
		records, err := s.records(ctx)
		if err != nil {
			return nil // The next round tries again.
		}
		k.recorded = make(map[tenancy.NamespaceID]bool, len(records))
		for _, r := range records {
			k.recorded[r.ID] = len(r.Stores) > 0
		}
	}
	return slices.DeleteFunc(slices.Clone(s.options.Tenancy.Namespaces()), func(n *tenancy.Namespace) bool {
		return !writable(n) || !archives(n) && !k.recorded[n.ID] && k.get(n.ID).namespace == nil
	})
}

func (s *Service) keepEach(due []sighting) {
	var group errgroup.Group
	group.SetLimit(maxSaves)
	for _, seen := range due {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(s.ctx, workTimeout)
			defer cancel()
			s.report("state", seen.namespace, s.keep(ctx, seen.namespace.ID, seen.digest, false))
			return nil
		})
	}
	_ = group.Wait() // Each failure is reported.
}

func (s *Service) answerSave(ctx context.Context, id tenancy.NamespaceID) (struct{}, error) {
	if _, err := s.catchUp(ctx, id); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, s.keep(ctx, id, s.keeper.get(id).digest, true)
}

// keep saves a namespace's state if it differs from the last, and tidies up if that is due or asked for.
func (s *Service) keep(ctx context.Context, id tenancy.NamespaceID, digest uint64, tidyNow bool) error {
	end, err := s.keeper.namespaces.take(ctx, id)
	if err != nil {
		return err
	}
	defer end()
	n, found := s.options.Tenancy.Namespace(id)
	switch {
	case !s.leads():
		return errNotController
	case !found || !writable(n):
		return nil
	}
	// A topic that the cache has yet to hear of would be taken for a deleted one.
	if err := s.options.Cluster.Sync(ctx); err != nil {
		return err
	}
	last, seen := s.keeper.get(id), sighting{n, s.userTopics(id), digest}
	gathered := s.gather(ctx, seen)
	encoded, err := json.Marshal([]any{gathered.Contents, n.Policy.OffloadStore})
	if err != nil {
		return err
	}
	contents := sha256.Sum256(encoded)
	if expiry := gathered.expiry(); last.namespace == nil || tidyNow || lostTopic(last.topics, seen.topics) {
		last.expiry, last.nextTidy = expiry, time.Now()
	} else if expiry != last.expiry {
		last.expiry = expiry
		last.tidyBy(last.tidied.Add(expiryEvery))
	}
	if tidy := last.mustTidy(); contents != last.contents || tidy {
		again, err := s.saveEverywhere(ctx, n, gathered, tidy)
		if err != nil {
			return err
		}
		if last.contents = contents; tidy {
			last.tidied, last.nextTidy = time.Now(), again
		}
	}
	if last.sighting = seen; gathered.incomplete != nil {
		last.digest++ // So it is looked at again.
	}
	s.keeper.set(id, last)
	return gathered.incomplete
}

func lostTopic(before, after []*cluster.Topic) bool {
	live := make(map[cluster.TopicID]bool, len(after))
	for _, topic := range after {
		live[topic.ID] = true
	}
	return slices.ContainsFunc(before, func(topic *cluster.Topic) bool { return !live[topic.ID] })
}

// digests change when a namespace's start offsets, group offsets or schemas do. The brokers' add
// up to a sum that does not depend on which of them has which partition.
type digests map[tenancy.NamespaceID]uint64

func (s *Service) answerDigests(context.Context, struct{}) (digests, error) {
	sums, hash, scratch := digests{}, fnv.New64a(), make([]byte, 0, 64)
	for outline := range s.options.Partitions.Outlines(writable) {
		first, second := outline.Start, outline.KeptFrom
		if name := outline.Topic.Name; name == cluster.OffsetsTopic || name == cluster.ShareStateTopic || name == cluster.SchemasTopic {
			first, second = outline.End, 0
		} else if outline.Topic.Internal {
			continue
		}
		scratch = append(scratch[:0], outline.Topic.ID[:]...)
		for _, number := range []int64{int64(outline.Index), first, second} {
			scratch = binary.BigEndian.AppendUint64(scratch, uint64(number))
		}
		hash.Reset()
		hash.Write(scratch)
		sums[outline.Topic.Namespace] += hash.Sum64()
	}
	return sums, nil
}
