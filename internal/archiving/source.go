package archiving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// clockAllowance is how far the clocks of a cluster's nodes are taken to be apart at most.
const clockAllowance = time.Minute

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
