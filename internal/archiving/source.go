package archiving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

const (
	// maxIndexReads bounds the indexes that a restore reads at once.
	maxIndexReads = 16
	// clockAllowance is how far the clocks of a cluster's nodes are taken to be apart at most.
	clockAllowance = time.Minute
)

// source is an archived namespace, read and checked, as it is to be restored.
type source struct {
	// State is the chosen writer's. It is zero if none was saved.
	state.State
	topics []*sourceTopic
	// leftovers are the stems of its segments that no partition will have.
	leftovers []string
	warnings  []string
}

type sourceTopic struct {
	state.Topic
	// unsaved means that the topic is known from its segments alone.
	unsaved    bool
	partitions []partition.Archived
}

func (s *source) warn(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
}

// revision returns one that is before every later change.
func (s *Service) revision(ctx context.Context) (meta.Revision, error) {
	_, revision, err := s.options.Store.List(ctx, meta.IdentityKey)
	return revision, err
}

// readSource changes nothing, here or in the store.
func (s *Service) readSource(ctx context.Context, request Request) (*source, error) {
	listedAt, err := s.revision(ctx)
	if err != nil {
		return nil, err
	}
	bucket := s.options.Stores.Bucket(request.Store)
	// The state comes first, so that its start offsets are not ahead of the segments.
	saved, err := request.dir().Load(ctx, bucket)
	if err != nil {
		return nil, err
	}
	listed, err := archive.NewReader(bucket).List(ctx, request.dir().String())
	if err != nil && (len(saved.States) > 0 || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err
	}
	src := &source{}
	if src.State, err = s.chooseIncarnation(request, saved, src); err != nil {
		return nil, err
	}
	for _, err := range saved.Unreadable {
		src.warn("passed over %v", err)
	}
	if src.chooseTopics(listed, saved.States, request.Cluster); len(src.topics) == 0 {
		return nil, refusef("store %s holds no topic of %s: `terrace archive ls` shows what it has", request.Store, request.dir())
	}
	if err := src.readPartitions(ctx, s.options.Stores, request, listed, listedAt); err != nil {
		return nil, err
	}
	return src, s.checkSource(src)
}

// chooseState picks among the writers that have not been taken over. This cluster counts only if
// no other does, as when a backup of its metadata is older than the namespace.
func (s *Service) chooseState(request Request, saved state.Saved) (state.State, error) {
	latest := map[uuid.UUID]state.State{}
	for _, candidate := range saved.States {
		latest[candidate.ClusterID] = candidate
	}
	if request.Cluster != uuid.Nil {
		if chosen, found := latest[request.Cluster]; found {
			return chosen, nil
		}
		return state.State{}, refusef("cluster %s has saved no state of %s in store %s", request.Cluster, request.dir(), request.Store)
	}
	own := s.options.Identity.ClusterID
	for _, claim := range saved.Claims {
		hasSaved := slices.ContainsFunc(saved.States, func(other state.State) bool { return other.Writer == claim.Writer })
		if hasSaved && claim.Finished && claim.ClusterID != own && latest[claim.From.ClusterID].Writer == claim.From {
			delete(latest, claim.From.ClusterID)
		}
	}
	if len(latest) > 1 {
		delete(latest, own)
	}
	var (
		chosen  state.State
		choices []string
	)
	for _, chosen = range latest {
		choices = append(choices, fmt.Sprintf("%s (last saved %s)", chosen.ClusterID, chosen.Saved.Format(time.RFC3339)))
	}
	if slices.Sort(choices); len(choices) > 1 {
		return chosen, refusef("several clusters have written %s: choose one with --cluster: %s", request.dir(), strings.Join(choices, ", "))
	}
	return chosen, nil
}

// chooseTopics takes those of the state, and those that were made after it was saved.
func (s *source) chooseTopics(listed []archive.Partition, states []state.State, only uuid.UUID) {
	byName, byID := map[string]*sourceTopic{}, map[cluster.TopicID]*sourceTopic{}
	for _, topic := range s.Topics {
		t := &sourceTopic{Topic: topic, partitions: make([]partition.Archived, len(topic.StartOffsets))}
		byName[t.Name], byID[t.ID] = t, t
	}
	// A namespace that had the name before may have left segments, which are not this one's.
	named := map[cluster.TopicID]bool{}
	for _, other := range states {
		for _, topic := range other.Topics {
			named[topic.ID] = true
		}
	}
	writer := cmp.Or(s.ClusterID, only)
	for _, p := range listed { // An older topic comes before a newer one of its name.
		since := s.Saved.Add(-clockAllowance)
		if byName[p.Topic] != nil {
			since = s.Saved
		}
		later := slices.ContainsFunc(p.Segments, func(segment archive.Segment) bool {
			return segment.Created.After(since) && (writer == uuid.Nil || segment.ClusterID == writer)
		})
		if byID[p.TopicID] == nil && !named[p.TopicID] && later && !p.Deleted {
			t := &sourceTopic{Topic: state.Topic{Name: p.Topic, ID: p.TopicID}, unsaved: true}
			byName[t.Name], byID[t.ID] = t, t
		}
	}
	passedOver := map[cluster.TopicID]bool{}
	for _, p := range listed {
		if t := byID[p.TopicID]; t != nil && byName[t.Name] == t {
			missing := min(int(p.Index), cluster.MaxTopicPartitions) + 1 - len(t.partitions)
			t.partitions = append(t.partitions, make([]partition.Archived, max(0, missing))...)
		} else if !p.Deleted && len(p.Segments) > 0 && !passedOver[p.TopicID] {
			passedOver[p.TopicID] = true
			s.warn("left out topic %s with ID %s, which was deleted or is another cluster's", p.Topic, p.TopicID)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if s.topics = append(s.topics, byName[name]); byName[name].unsaved {
			s.warn("no saved state has topic %s: it has no configs of its own, and the %d partitions that have segments",
				name, len(byName[name].partitions))
		}
	}
}

func (s *source) readPartitions(ctx context.Context, stores *offload.Service, request Request, listed []archive.Partition, listedAt meta.Revision) error {
	byID := map[cluster.TopicID]*sourceTopic{}
	for _, t := range s.topics {
		byID[t.ID] = t
		for i := range t.StartOffsets {
			t.partitions[i].Start, t.partitions[i].KeptFrom = t.StartOffsets[i], t.KeptFrom[i]
		}
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxIndexReads)
	var finish []func() []error
	for _, p := range listed {
		t := byID[p.TopicID]
		if t == nil || int(p.Index) >= len(t.partitions) {
			if slices.ContainsFunc(s.Deleted, func(d state.DeletedTopic) bool { return d.ID == p.TopicID }) {
				s.leave(p, nil)
			}
			continue
		}
		into := &t.partitions[p.Index]
		p.Start, p.KeptFrom = into.Start, into.KeptFrom
		chain := chainOf(p)
		if err := s.checkChain(p, chain, request.AllowGaps); err != nil {
			return errors.Join(err, group.Wait())
		}
		s.leave(p, chain)
		finish = append(finish, readChain(groupCtx, group, stores, request.Store, chain, into))
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, f := range finish {
		for _, damage := range f() {
			if !request.AllowGaps {
				return refusef("%v; `terrace archive verify` lists all damage, and with --allow-gaps only the reads of that segment fail", damage)
			}
			s.warn("%v", damage)
		}
	}
	for _, t := range s.topics {
		for i := range t.partitions {
			t.partitions[i].MaxEpoch, t.partitions[i].ListedAt = max(t.partitions[i].MaxEpoch, s.LeaderEpoch), listedAt
			t.partitions[i].MayEndEarlier = request.AllowGaps
		}
	}
	return nil
}

func (s *source) leave(p archive.Partition, chain []archive.Segment) {
	taken := make(map[string]bool, len(chain))
	for _, segment := range chain {
		taken[segment.Stem] = true
	}
	for _, segment := range p.Segments {
		// One that cannot be read, or that the chain does not cover, may hold what no other does.
		if !taken[segment.Stem] && segment.Err == nil && (p.Deleted || covers(chain, max(segment.BaseOffset, p.KeptFrom), segment.EndOffset)) {
			s.leftovers = append(s.leftovers, segment.Stem)
		}
	}
}

// checkChain refuses what consumers would pass over unawares.
func (s *source) checkChain(p archive.Partition, chain []archive.Segment, allowGaps bool) error {
	var problems []string
	for _, segment := range p.Segments {
		if segment.Err != nil && !segment.Superseded {
			problems = append(problems, segment.Err.Error())
		}
	}
	for i, segment := range chain {
		switch {
		case i == 0 && segment.BaseOffset > p.Start:
			s.warn("%s partition %d begins at offset %d: what was before has expired, or lies in another store", p.Topic, p.Index, segment.BaseOffset)
		case i > 0 && segment.BaseOffset > max(chain[i-1].EndOffset, p.Start):
			problems = append(problems, fmt.Sprintf("%s partition %d: no segment holds offsets %d to %d",
				p.Topic, p.Index, max(chain[i-1].EndOffset, p.Start), segment.BaseOffset-1))
		}
	}
	end := p.Start
	if len(chain) > 0 {
		end = max(end, chain[len(chain)-1].EndOffset)
	}
	for _, key := range p.Unfinished {
		// A key's last element begins with its base offset, in digits that sort.
		if path.Ext(key) == ".log" && path.Base(key) >= fmt.Sprintf("%020d", end) {
			s.warn("%s partition %d ends at offset %d, before %s: that upload was not finished, or its manifest is lost", p.Topic, p.Index, end, key)
		}
	}
	if len(problems) > 0 && !allowGaps {
		return refusef("%s; `terrace archive verify` lists all damage, and --allow-gaps restores without those records", problems[0])
	}
	s.warnings = append(s.warnings, problems...)
	return nil
}

// readChain has a group read the segments' indexes. The function that it returns completes the
// partition, once the group has succeeded, and names the indexes that are damaged.
func readChain(
	ctx context.Context, group *errgroup.Group, stores *offload.Service, store string, chain []archive.Segment, into *partition.Archived,
) func() []error {
	into.Segments = make([]partition.ArchivedSegment, len(chain))
	epochs, damage := make([][]offload.EpochRun, len(chain)), make([]error, len(chain))
	var read atomic.Int64
	for i, segment := range chain {
		group.Go(func() error {
			object := offload.Object{Store: store, Stem: segment.Stem}
			history, err := stores.History(ctx, object)
			aborted := history.Aborted
			epochs[i] = history.Epochs
			s := partition.ArchivedSegment{
				Object: object, Base: segment.BaseOffset, End: segment.EndOffset, Spans: history.Spans,
				Bytes: segment.Bytes, MaxTimeMs: -1, CreatedMs: segment.Created.UnixMilli(), Aborts: len(aborted), OpenFrom: segment.BaseOffset,
			}
			if !segment.MaxTime.IsZero() {
				s.MaxTimeMs = segment.MaxTime.UnixMilli()
			}
			for _, txn := range aborted {
				s.OpenFrom = min(s.OpenFrom, txn.FirstOffset)
			}
			if errors.Is(err, archive.ErrDamaged) {
				s.Aborts, damage[i], err = 1, err, nil // If it is ever mended, its aborts are looked up.
			}
			if into.Segments[i] = s; err == nil && read.Add(1) == int64(len(chain)) {
				return readLastCopied(ctx, stores, into, damage)
			}
			return err
		})
	}
	return func() []error {
		for _, run := range slices.Concat(epochs...) {
			if len(into.Epochs) == 0 || run.Epoch > into.MaxEpoch {
				into.Epochs, into.MaxEpoch = append(into.Epochs, partition.ArchivedEpoch{Epoch: run.Epoch, Offset: run.FirstOffset}), run.Epoch
			}
		}
		if i := slices.IndexFunc(into.Segments, func(s partition.ArchivedSegment) bool { return s.End > into.Start }); i >= 0 {
			into.Start = max(into.Start, into.Segments[i].Base)
		}
		return slices.DeleteFunc(damage, func(err error) bool { return err == nil })
	}
}

// readLastCopied finds where each other cluster is to go on, once a partition's indexes are read.
func readLastCopied(ctx context.Context, stores *offload.Service, into *partition.Archived, damage []error) error {
	into.LastCopied = map[uint32]offload.Entry{}
	for i, s := range slices.Backward(into.Segments) {
		for _, span := range s.Spans {
			if _, found := into.LastCopied[span.Cluster]; found || span.Cluster == 0 {
				continue
			}
			switch last, err := stores.LastCopied(ctx, s.Object, span.Cluster); {
			case errors.Is(err, archive.ErrDamaged):
				damage[i] = err
			case err != nil:
				return err
			case last.Batch != nil:
				into.LastCopied[span.Cluster] = last
			}
		}
	}
	return nil
}

func (s *Service) checkSource(src *source) error {
	for _, t := range src.topics {
		if err := errors.Join(cluster.ValidateTopicName(t.Name), tenancy.ValidateTopicConfigs(t.Configs)); err != nil {
			return refusef("this release cannot restore topic %s: %v", t.Name, err)
		}
	}
	if slices.Contains(src.ProducerIncarnations, s.options.Identity.ProducerIncarnation) && src.ClusterID != s.options.Identity.ClusterID {
		return refusef("the archive has producer IDs of the range that this cluster gives out, as when it was taken over from here: " +
			"restore into a newly founded cluster")
	}
	return nil
}
