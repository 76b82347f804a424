package archiving

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

const (
	// maxAttaches bounds the partitions, and likewise the groups, that are restored at once.
	maxAttaches = 32
	// maxRereads bounds how often a restore begins again because the archive or a partition changed.
	maxRereads = 5
	// maxWarnings bounds a restore's report.
	maxWarnings = 100
)

// ErrRefused means that a restore cannot be done as asked. The message says why, and what can.
var ErrRefused = errors.New("cannot restore")

func refusef(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

// Request asks for a namespace to be restored.
type Request struct {
	Store string
	// From is the namespace in the archive, and To the one here.
	From, To tenancy.Scope
	// Cluster chooses among several that have written there.
	Cluster uuid.UUID
	// Incarnation, unless it is nil, chooses among the states that this cluster has saved.
	Incarnation *uint64
	// TakeOver lets this cluster write and delete there, and stops any other.
	TakeOver bool
	// AllowGaps goes ahead although segments are missing or their manifests damaged.
	AllowGaps bool
	// ApplyRetention lets retention delete what has expired as soon as it is taken over.
	ApplyRetention bool
}

func (r Request) dir() state.Dir {
	return state.Dir{Tenant: r.From.Tenant, Namespace: r.From.Namespace}
}

func (r Request) attachment(readOnly bool) tenancy.Attachment {
	return tenancy.Attachment{Store: r.Store, Tenant: r.From.Tenant, Namespace: r.From.Namespace, ReadOnly: readOnly}
}

// Restored is what a restore has attached.
type Restored struct {
	Namespace string `json:"namespace"`
	ReadOnly  bool   `json:"read_only"`
	// Saved is when the former cluster saved the settings and group offsets.
	Saved    time.Time       `json:"saved,omitzero"`
	Topics   []RestoredTopic `json:"topics"`
	Groups   int             `json:"groups"`
	Warnings []string        `json:"warnings,omitempty"`
}

// RestoredTopic has the offsets of each partition of a topic.
type RestoredTopic struct {
	Name         string  `json:"name"`
	Segments     int     `json:"segments"`
	Bytes        int64   `json:"bytes"`
	StartOffsets []int64 `json:"start_offsets"`
	EndOffsets   []int64 `json:"end_offsets"`
}

// Restore attaches an archive to a namespace, which it makes if need be, or brings one that is
// attached up to date. Without TakeOver it only reads the store.
func (s *Service) Restore(ctx context.Context, request Request) (Restored, error) {
	end, err := s.restoring.take(ctx, request.To)
	if err != nil {
		return Restored{}, err
	}
	defer end()
	if err := errors.Join(s.options.Stores.CheckStore(request.Store), s.options.Tenancy.Sync(ctx), s.options.Cluster.Sync(ctx)); err != nil {
		return Restored{}, err
	}
	if n, err := s.options.Tenancy.Lookup(request.To.String()); err == nil {
		switch claimed, err := s.checkTarget(ctx, n, request); {
		case err != nil:
			return Restored{}, err
		case claimed:
			return Restored{
				Namespace: n.String(), Topics: []RestoredTopic{}, Warnings: []string{"the archive had been taken over already"},
			}, s.openForWriting(ctx, n, request)
		}
	}
	n, src, err := s.attachLatest(ctx, request)
	if err == nil && request.TakeOver {
		src, err = s.takeOver(ctx, n, request, src)
	}
	if err != nil {
		return Restored{}, err
	}
	return src.report(request), nil
}

// checkTarget also reports whether the namespace's take-over has passed the point of no return.
func (s *Service) checkTarget(ctx context.Context, n *tenancy.Namespace, request Request) (claimed bool, err error) {
	switch n.Attachment {
	case tenancy.Attachment{}:
		if len(s.userTopics(n.ID)) > 0 {
			return false, refusef("namespace %s has topics: restore to a new one with --to", n)
		}
		return false, s.checkNoSchemas(ctx, n)
	case request.attachment(false):
		claimed = true
	case request.attachment(true):
		claims, err := request.dir().Claims(ctx, s.options.Stores.Bucket(request.Store))
		if err != nil && request.TakeOver {
			return false, err
		}
		claimed = len(claims) > 0 && claims[len(claims)-1].Finished && claims[len(claims)-1].Writer == s.writer(n.ID)
	default:
		return false, refusef("namespace %s is restored from %s in store %s: restore to another with --to", n, dirOf(n), n.Attachment.Store)
	}
	if claimed && !request.TakeOver {
		return false, refusef("namespace %s has taken this archive over, so there is nothing to catch up with; "+
			"if that was cut off, run it again with --take-over", n)
	}
	return claimed, nil
}

// attachLatest begins again if a segment is replaced, or a partition mended, while it works.
func (s *Service) attachLatest(ctx context.Context, request Request) (n *tenancy.Namespace, src *source, err error) {
	for range maxRereads {
		if src, err = s.readSource(ctx, request); err == nil {
			n, err = s.attach(ctx, request, src)
		}
		if !errors.Is(err, archive.ErrGone) && !errors.Is(err, meta.ErrConflict) {
			break
		}
	}
	if errors.Is(err, cluster.ErrTopicExists) || errors.Is(err, cluster.ErrQuota) {
		err = fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return n, src, err
}

func (s *Service) attach(ctx context.Context, request Request, src *source) (*tenancy.Namespace, error) {
	n, err := s.target(ctx, request, src)
	if err != nil {
		return nil, err
	}
	if err := s.restorePolicies(ctx, n, src); err != nil {
		return nil, err
	}
	if err := s.restoreSchemas(ctx, n, request, src); err != nil {
		return nil, err
	}
	if err := s.restoreGroupConfigs(ctx, n, src); err != nil {
		return nil, err
	}
	if err := s.restoreTopics(ctx, n, src); err != nil {
		return nil, err
	}
	if err := s.restoreGroups(ctx, n, src, src.Groups, false); err != nil {
		return nil, err
	}
	return n, s.restoreGroups(ctx, n, src, src.ShareGroups, true)
}

// target makes the namespace if need be, and makes it read-only before it has any topic.
func (s *Service) target(ctx context.Context, request Request, src *source) (*tenancy.Namespace, error) {
	registry := s.options.Tenancy
	n, err := registry.Lookup(request.To.String())
	for _, t := range src.topics {
		if other, taken := s.options.Cluster.TopicByID(t.ID); taken && !other.Deleted && (err != nil || other.Namespace != n.ID) {
			return nil, refusef("this cluster has topic %s of this archive already, and can have it only once", t.Name)
		}
	}
	if err != nil || n.Attachment == (tenancy.Attachment{}) {
		if err := s.checkUnused(ctx, request); err != nil {
			return nil, err
		}
	}
	if errors.Is(err, tenancy.ErrNotFound) {
		if err := registry.CreateTenant(ctx, request.To.Tenant, nil); err != nil && !errors.Is(err, tenancy.ErrConflict) {
			return nil, err
		}
		n, err = registry.CreateNamespace(ctx, request.To.String(), nil)
	}
	if err != nil {
		return nil, err
	}
	if err := registry.Attach(ctx, n.ID, request.attachment(true)); err != nil {
		return nil, err
	}
	return s.catchUp(ctx, n.ID)
}

// checkUnused refuses an archive that another namespace here has objects in, or is about to. The
// fence would stop that one's offloads, and its deletes would never reach the store.
func (s *Service) checkUnused(ctx context.Context, request Request) error {
	for _, other := range s.options.Tenancy.Namespaces() {
		if other.Deleted || dirOf(other) != request.dir() || scopeOf(other) == request.To {
			continue
		}
		r, err := s.recordOf(ctx, other)
		if err != nil {
			return err
		}
		if slices.Contains(append(r.Stores, other.Policy.OffloadStore, other.Attachment.Store), request.Store) {
			return refusef("namespace %s keeps its objects under %s in store %s, and two here cannot share that: "+
				"delete it first, or restore to another cluster", other, request.dir(), request.Store)
		}
	}
	return nil
}

func (s *Service) restoreTopics(ctx context.Context, n *tenancy.Namespace, src *source) error {
	c := s.options.Cluster
	wanted := make(map[cluster.TopicID]bool, len(src.topics))
	for _, t := range src.topics {
		wanted[t.ID] = true
	}
	for _, topic := range s.userTopics(n.ID) {
		if wanted[topic.ID] {
			continue
		}
		if !topic.ReadOnly {
			return refusef("a client has made topic %s in %s meanwhile: delete it, and run this again", topic.Name, n)
		}
		if err := c.DeleteTopic(ctx, topic.ID); err != nil {
			return err
		}
	}
	type attachment struct {
		topic    string
		id       cluster.PartitionID
		archived partition.Archived
	}
	var attachments []attachment
	for _, t := range src.topics {
		spec := cluster.TopicSpec{Namespace: n.ID, Name: t.Name, Partitions: int32(len(t.partitions)), Configs: t.Configs}
		if err := c.AttachTopic(ctx, t.ID, spec); err != nil {
			return err
		}
		for i, archived := range t.partitions {
			attachments = append(attachments, attachment{t.Name, cluster.PartitionID{Topic: t.ID, Index: int32(i)}, archived})
		}
	}
	err := inParallel(ctx, maxAttaches, attachments, func(ctx context.Context, a attachment) error {
		if err := c.AwaitOwners(ctx, a.id.Topic); err != nil {
			return err
		}
		err := partition.Attach(ctx, s.options.Store, c, a.id, a.archived)
		if errors.Is(err, partition.ErrEndsEarlier) {
			return refusef("%s partition %d: %v; --allow-gaps restores without them", a.topic, a.id.Index, err)
		}
		return err
	})
	return errors.Join(err, c.Sync(ctx))
}

func (s *source) report(request Request) Restored {
	restored := Restored{Namespace: request.To.String(), ReadOnly: !request.TakeOver, Saved: s.Saved, Groups: len(s.Groups) + len(s.ShareGroups), Warnings: s.warnings}
	if more := len(s.warnings) - maxWarnings; more > 0 {
		restored.Warnings = slices.Concat(s.warnings[:maxWarnings], []string{fmt.Sprintf("and %d more", more)})
	}
	for _, t := range s.topics {
		topic := RestoredTopic{Name: t.Name}
		for _, p := range t.partitions {
			topic.StartOffsets, topic.EndOffsets = append(topic.StartOffsets, p.Start), append(topic.EndOffsets, p.End())
			for _, segment := range p.Segments {
				topic.Segments, topic.Bytes = topic.Segments+1, topic.Bytes+segment.Bytes
			}
		}
		restored.Topics = append(restored.Topics, topic)
	}
	return restored
}
