package geo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// maxTopicChanges bounds one round, so that a large catalogue does not keep a link from hearing of a new primary.
const maxTopicChanges = 100

// catalogue returns a namespace's replicated topics, and a mark that changes with them and is never zero.
func (s *Service) catalogue(namespace tenancy.NamespaceID) (entries []topicEntry, mark uint64) {
	hash, scratch := fnv.New64a(), make([]byte, 0, 32)
	for _, t := range s.options.Cluster.Topics(namespace) {
		if t.Replicated() {
			entries = append(entries, topicEntry{t.Name, t.Lineage(), t.Partitions, t.Configs, t.ConfigVersion})
			scratch = binary.BigEndian.AppendUint32(append(scratch[:0], t.ID[:]...), uint32(t.Partitions))
			hash.Write(binary.BigEndian.AppendUint64(scratch, uint64(t.ConfigVersion)))
		}
	}
	return entries, max(hash.Sum64(), 1)
}

// pairs reports whether records and offsets pass between a topic and a remote's of the same name.
// In active-active, a former copy would be given all its records a second time.
func pairs(mode tenancy.GeoMode, ours *cluster.Topic, lineage cluster.TopicID) bool {
	return ours.Replicated() && (ours.Lineage() == lineage) == (mode == tenancy.ActivePassive)
}

// planTopic returns what our topic is to become, or nil if it stays as it is, and what its user should
// know. Ours is nil if there is none. With paired, theirs has had a counterpart here before.
func planTopic(mode tenancy.GeoMode, remote string, ours *cluster.Topic, theirs topicEntry, paired bool) (*cluster.Followed, string) {
	if err := tenancy.ValidateTopicConfigs(theirs.Configs); err != nil || !tenancy.Replicates(theirs.Configs) {
		return nil, fmt.Sprintf("its configs in %s cannot be used here: %v", remote, err)
	}
	wanted := &cluster.Followed{Partitions: theirs.Partitions, Configs: theirs.Configs, ConfigVersion: theirs.ConfigVersion}
	switch {
	case ours == nil && paired:
		return nil, fmt.Sprintf("it was deleted here, and %s still has it: delete it there too, or create it here to get its records again", remote)
	case ours == nil:
		return wanted, ""
	case !ours.Replicated():
		return nil, fmt.Sprintf("%s replicates it, but the topic of that name here has opted out", remote)
	case !pairs(mode, ours, theirs.Lineage):
		return nil, fmt.Sprintf("the topic here is not the one that %s replicates under that name: delete it here, and that one is copied", remote)
	}
	note, same := "", maps.Equal(ours.Configs, theirs.Configs)
	if mode == tenancy.ActiveActive && theirs.ConfigVersion <= ours.ConfigVersion {
		if wanted.Configs, wanted.ConfigVersion = ours.Configs, ours.ConfigVersion; !same && theirs.ConfigVersion == ours.ConfigVersion {
			note = fmt.Sprintf("its configs were set apart here and in %s, so each keeps its own: change them once more in either", remote)
		}
		same = true
	}
	if same && wanted.ConfigVersion == ours.ConfigVersion && theirs.Partitions <= ours.Partitions {
		return nil, note
	}
	return wanted, note
}

// A topicFollower is what a link knows of its remote's topics.
type topicFollower struct {
	theirs []topicEntry
	stale  bool // Either catalogue has changed since they were last compared.
	notes  []string
}

func (l *link) followTopics(ctx context.Context, n *tenancy.Namespace, reply catalogueReply) error {
	f, mode := &l.topics, n.Geo().Mode
	if reply.Marks.Topics != l.have.Topics {
		f.theirs, f.stale, l.have.Topics = reply.Topics, true, reply.Marks.Topics
	}
	if !f.stale {
		return nil
	}
	var notes []string
	var failure error
	counterparts, changes := map[string]struct{}{}, 0
	for _, theirs := range f.theirs {
		key := topicNote(l.id, theirs.Lineage)
		_, paired := l.notes[key]
		ours, _ := l.options.Cluster.Topic(n.ID, theirs.Name)
		wanted, note := planTopic(mode, l.id.Remote, ours, theirs, paired)
		if wanted != nil && changes < maxTopicChanges {
			if err := l.changeTopic(ctx, n, ours, theirs, *wanted); err != nil {
				failure = fmt.Errorf("topic %s: %w", tenancy.Quote(theirs.Name), err)
				if !errors.Is(err, cluster.ErrQuota) && !errors.Is(err, cluster.ErrInvalidTopic) {
					return failure
				}
			} else {
				changes, paired = changes+1, true
			}
		}
		if mode == tenancy.ActiveActive && (paired || ours != nil) {
			counterparts[key] = struct{}{}
		}
		if note != "" {
			notes = append(notes, fmt.Sprintf("topic %s: %s", theirs.Name, note))
		}
	}
	if mode == tenancy.ActivePassive {
		notes = append(notes, l.orphans(n)...)
	}
	if len(notes) > maxNotes {
		notes = append(notes[:maxNotes:maxNotes], fmt.Sprintf("and %d more topics", len(notes)-maxNotes))
	}
	f.notes = notes
	failure = errors.Join(failure, l.keepTopicNotes(ctx, counterparts))
	f.stale = failure != nil || changes > 0
	return failure
}

func (l *link) changeTopic(ctx context.Context, n *tenancy.Namespace, ours *cluster.Topic, theirs topicEntry, wanted cluster.Followed) error {
	ctx, cancel := context.WithTimeout(ctx, serveTimeout)
	defer cancel()
	if ours != nil {
		return l.options.Cluster.UpdateCopy(ctx, ours, wanted)
	}
	copyOf := uuid.Nil
	if n.Geo().Mode == tenancy.ActivePassive {
		copyOf = theirs.Lineage
	}
	err := l.options.Cluster.CreateCopy(ctx, n.ID, theirs.Name, copyOf, wanted)
	if errors.Is(err, cluster.ErrTopicExists) { // A client or another link was first.
		return nil
	}
	return err
}

// orphans describes the topics of a copy that the primary does not replicate.
func (l *link) orphans(n *tenancy.Namespace) (notes []string) {
	ours, _ := l.catalogue(n.ID)
	for _, t := range ours {
		_, found := slices.BinarySearchFunc(l.topics.theirs, t.Name, func(e topicEntry, name string) int { return strings.Compare(e.Name, name) })
		if !found {
			notes = append(notes, fmt.Sprintf("topic %s: %s does not replicate it, or has deleted it: it stays here until you delete it", t.Name, l.id.Remote))
		}
	}
	return notes
}
