package cluster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// state is this package's keys at one revision, indexed. It does no I/O and no locking.
type state struct {
	controller claim
	challenge  claim
	nodes      map[NodeID]member
	topics     map[TopicID]*topicState
	catalogues map[tenancy.NamespaceID]*catalogue // Only namespaces that have live topics.

	brokers []Node         // The serving ones, by ID. Replaced, never changed.
	load    map[NodeID]int // Partitions owned. There are no zeroes.
	hosts   map[host]int   // The same for each namespace.
	// unpurged adds up the topics' own counts. There are no zeroes.
	unpurged map[tenancy.NamespaceID]int
	// pending holds the topics that wait for the controller: live ones with a partition that has
	// no owner, and deleted ones with no owner left.
	pending map[TopicID]*topicState
}

// host is a broker as the owner of one namespace's partitions.
type host struct {
	namespace tenancy.NamespaceID
	broker    NodeID
}

// claim is the controller's or the challenge's key. Its revision is zero if the key is absent.
type claim struct {
	claimRecord
	revision meta.Revision
}

type member struct {
	nodeRecord
	revision meta.Revision
}

func (m member) unchanged() meta.Cond { return meta.Cond{Key: nodeKey(m.ID), Revision: m.revision} }

type topicState struct {
	*Topic
	revision meta.Revision
	owners   []Ownership // One for each partition. Zero if it is not assigned yet, or is purged.
	owned    int32       // How many of them are not zero.
}

func (t *topicState) unchanged() meta.Cond {
	return meta.Cond{Key: topicKey(t.ID), Revision: t.revision}
}

// unpurged counts the partitions that still have a record, or 1 for the topic's own.
func (t *topicState) unpurged() int {
	if t.Deleted {
		return max(1, int(t.owned))
	}
	return int(t.Partitions)
}

// catalogue is the live topics of one namespace.
type catalogue struct {
	revision   meta.Revision     // Of the key that every change of the fields below rewrites.
	topics     map[string]*Topic // By name.
	collisions map[string]string // The same names, by collisionName.
	partitions int64             // Of the topics that are not internal.
	bytes      int64             // Of all their records in etcd.
}

func newState() *state {
	return &state{
		nodes:      map[NodeID]member{},
		topics:     map[TopicID]*topicState{},
		catalogues: map[tenancy.NamespaceID]*catalogue{},
		load:       map[NodeID]int{},
		hosts:      map[host]int{},
		unpurged:   map[tenancy.NamespaceID]int{},
		pending:    map[TopicID]*topicState{},
	}
}

func (c controllerChange) applyTo(s *state) { s.controller = claim(c) }
func (c challengeChange) applyTo(s *state)  { s.challenge = claim(c) }

func (c nodeChange) applyTo(s *state) {
	if c.revision == 0 {
		delete(s.nodes, c.ID)
	} else {
		s.nodes[c.ID] = member(c)
	}
	s.brokers = nil
	for _, node := range s.members() {
		if node.Roles.Broker && node.State.serving() {
			s.brokers = append(s.brokers, node.Node)
		}
	}
}

func (c catalogueChange) applyTo(s *state) {
	s.editCatalogue(c.namespace, func(names *catalogue) { names.revision = c.revision })
}

func (c topicChange) applyTo(s *state) {
	t := s.topics[c.topic.ID]
	if t == nil {
		t = &topicState{}
	} else {
		s.unlist(t.Topic)
		addCount(s.unpurged, t.Namespace, -t.unpurged())
	}
	if c.revision == 0 {
		delete(s.topics, c.topic.ID)
		delete(s.pending, c.topic.ID)
		return
	}
	t.Topic, t.revision = c.topic, c.revision
	t.owners = append(t.owners, make([]Ownership, max(0, int(t.Partitions)-len(t.owners)))...)
	s.topics[t.ID] = t
	s.list(t.Topic)
	addCount(s.unpurged, t.Namespace, t.unpurged())
	s.review(t)
}

func (c ownerChange) applyTo(s *state) {
	t := s.topics[c.partition.Topic]
	if t == nil || int(c.partition.Index) >= len(t.owners) {
		return
	}
	if old := t.owners[c.partition.Index]; old.Revision != 0 {
		s.tally(t, old.Broker, -1)
	}
	t.owners[c.partition.Index] = c.ownership
	if c.ownership.Revision != 0 {
		s.tally(t, c.ownership.Broker, 1)
	}
	s.review(t)
}

func (s *state) tally(t *topicState, broker NodeID, added int) {
	before := t.unpurged()
	t.owned += int32(added)
	addCount(s.unpurged, t.Namespace, t.unpurged()-before)
	addCount(s.load, broker, added)
	addCount(s.hosts, host{t.Namespace, broker}, added)
}

func addCount[K comparable](counts map[K]int, key K, added int) {
	if counts[key] += added; counts[key] == 0 {
		delete(counts, key)
	}
}

func (s *state) review(t *topicState) {
	if t.Deleted && t.owned == 0 || !t.Deleted && t.owned < t.Partitions {
		s.pending[t.ID] = t
	} else {
		delete(s.pending, t.ID)
	}
}

func (s *state) list(t *Topic) {
	if !t.Deleted {
		s.editCatalogue(t.Namespace, func(names *catalogue) {
			names.topics[t.Name] = t
			names.collisions[collisionName(t.Name)] = t.Name
			names.partitions += t.charged()
			names.bytes += t.metadataBytes()
		})
	}
}

func (s *state) unlist(t *Topic) {
	if !t.Deleted {
		s.editCatalogue(t.Namespace, func(names *catalogue) {
			delete(names.topics, t.Name)
			delete(names.collisions, collisionName(t.Name))
			names.partitions -= t.charged()
			names.bytes -= t.metadataBytes()
		})
	}
}

// charged returns how many partitions count against the namespace's quota.
func (t *Topic) charged() int64 {
	if t.Internal {
		return 0
	}
	return int64(t.Partitions)
}

func (s *state) editCatalogue(id tenancy.NamespaceID, edit func(*catalogue)) {
	names := s.catalogues[id]
	if names == nil {
		names = &catalogue{topics: map[string]*Topic{}, collisions: map[string]string{}}
		s.catalogues[id] = names
	}
	edit(names)
	if names.revision == 0 && len(names.topics) == 0 {
		delete(s.catalogues, id)
	}
}

func (s *state) catalogue(id tenancy.NamespaceID) catalogue {
	if names := s.catalogues[id]; names != nil {
		return *names
	}
	return catalogue{}
}

func (s *state) owner(p PartitionID) (Ownership, bool) {
	t := s.topics[p.Topic]
	if t == nil || p.Index < 0 || int(p.Index) >= len(t.owners) {
		return Ownership{}, false
	}
	return t.owners[p.Index], t.owners[p.Index].Revision != 0
}

// members returns all nodes, by ID.
func (s *state) members() []member {
	return slices.SortedFunc(maps.Values(s.nodes), func(a, b member) int { return cmp.Compare(a.ID, b.ID) })
}

// liveBrokers returns the brokers that may be given partitions, by ID.
func (s *state) liveBrokers() []NodeID {
	var ids []NodeID
	for _, broker := range s.brokers {
		if s.nodes[broker.ID].State == NodeLive {
			ids = append(ids, broker.ID)
		}
	}
	return ids
}

// holder returns the controller, or false if the role is vacant: nobody has claimed it, or that
// run of the node is known to be over.
func (s *state) holder() (member, bool) {
	node := s.nodes[s.controller.Node]
	return node, s.controller.revision != 0 && node.Instance == s.controller.Instance && node.State.serving()
}

// term holds while the controller's role stays as it is.
func (s *state) term() meta.Cond {
	return meta.Cond{Key: controllerKey, Revision: s.controller.revision}
}
