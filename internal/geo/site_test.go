package geo

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/tenancy"
)

func policies(text string) map[string]string {
	all := map[string]string{}
	for _, pair := range strings.Fields(text) {
		key, value, _ := strings.Cut(pair, "=")
		all[key] = value
	}
	return all
}

func (s *site) create(settings string) {
	s.t.Helper()
	_, err := s.tenancy().CreateNamespace(s.t.Context(), prod, policies(settings))
	s.must(err)
}

func (s *site) set(settings string) {
	s.t.Helper()
	s.must(s.trySet(settings))
}

func (s *site) trySet(settings string) error {
	return s.tenancy().SetPolicies(s.t.Context(), tenancy.Scope{Tenant: "acme", Namespace: "prod"}, tenancy.Change{Set: policies(settings)})
}

// prod returns an empty namespace while there is none.
func (s *site) prod() *tenancy.Namespace {
	if n, err := s.tenancy().Lookup(prod); err == nil {
		return n
	}
	return &tenancy.Namespace{}
}

func (s *site) createTopic(name string, partitions int32, configs string) error {
	spec := cluster.TopicSpec{Namespace: s.prod().ID, Name: name, Partitions: partitions, Configs: policies(configs)}
	_, err := s.topics().CreateTopic(s.t.Context(), spec)
	return err
}

// topic returns an empty topic while there is none.
func (s *site) topic(name string) *cluster.Topic {
	if topic, found := s.topics().Topic(s.prod().ID, name); found {
		return topic
	}
	return &cluster.Topic{}
}

func (s *site) partition(topic string, index int32) (*partition.Partition, error) {
	id := cluster.PartitionID{Topic: s.topic(topic).ID, Index: index}
	owner, _ := s.topics().Owner(id)
	if owner.Broker < 1 {
		return nil, partition.ErrNotOwner
	}
	p, err := s.brokers[owner.Broker-1].Partitions.Lookup(id)
	if err != nil {
		return nil, err
	}
	return p, p.Ready(s.t.Context())
}

// write appends a batch for each value. It tries again while the partition changes hands.
func (s *site) write(topic string, index int32, values ...string) (err error) {
	for attempt := 0; len(values) > 0 && attempt < 100; attempt++ {
		var p *partition.Partition
		if p, err = s.partition(topic, index); err == nil {
			batch := recordbatch.Build([]recordbatch.Record{{Timestamp: time.Now().UnixMilli(), Value: []byte(values[0])}}, recordbatch.BuildOptions{})
			_, err = p.AppendWait(s.t.Context(), batch, bookie.ClassNormal)
		}
		switch {
		case err == nil:
			values, attempt = values[1:], 0
		case errors.Is(err, partition.ErrNotOwner):
			time.Sleep(100 * time.Millisecond)
		default:
			return err
		}
	}
	return err
}

func (s *site) read(topic string, index int32) (values []string) {
	p, err := s.partition(topic, index)
	for offset := int64(0); err == nil; {
		var batches []recordbatch.Batch
		if batches, _, err = p.Read(s.t.Context(), offset, partition.Limit{Bytes: 1 << 20, AtLeastOne: true}); len(batches) == 0 {
			break
		}
		for _, batch := range batches {
			for record, err := range batch.Records() {
				s.must(err)
				values = append(values, string(record.Value))
			}
			offset = batch.LastOffset() + 1
		}
	}
	return values
}

func (s *site) awaitRecords(topic string, index int32, want ...string) {
	s.t.Helper()
	s.await(fmt.Sprintf("%s/%d in %s", topic, index, s.name), func() any { return s.read(topic, index) }, want)
}

func (s *site) coordinator(group string) *groups.Service {
	id, err := s.brokers[0].groups.Find(s.t.Context(), s.prod().ID, group)
	s.must(err)
	s.cluster.Sync()
	return s.brokers[id-1].groups
}

func (s *site) commit(group, topic string, offset int64) {
	s.t.Helper()
	time.Sleep(time.Millisecond) // So that it is later than the last.
	offsets := groups.Offsets{{Topic: s.topic(topic).ID}: {Offset: offset}}
	s.must(s.coordinator(group).Commit(s.t.Context(), s.prod().ID, group, groups.CommitRequest{Generation: groups.NoGeneration, Offsets: offsets}))
}

// committed returns -1 for none.
func (s *site) committed(group, topic string) any {
	offsets, _ := s.coordinator(group).FetchAll(s.t.Context(), s.prod().ID, group)
	if offset, found := offsets[cluster.PartitionID{Topic: s.topic(topic).ID}]; found {
		return offset.Offset
	}
	return -1
}

func (s *site) register(subject, text string) (int32, error) {
	registered, _, err := s.brokers[0].schemas.Register(s.t.Context(), s.prod(), subject, schemas.Proposal{Text: text})
	return registered.ID, err
}

func (s *site) schemaIDs() any {
	snapshot, _, err := s.brokers[0].schemas.Export(s.t.Context(), s.prod().ID, -1)
	s.must(err)
	var ids []int32
	for _, entry := range snapshot.Entries {
		ids = append(ids, entry.ID)
	}
	return ids
}

func (s *site) role() any {
	if state := s.prod().Geo(); state != nil {
		return fmt.Sprint(roleOf(state), " ", state.Term.Number)
	}
	return "none"
}

func (s *site) linkTo(other *site) LinkStatus {
	for _, n := range s.geo().Status(s.t.Context(), nil, []*tenancy.Namespace{s.prod()}) {
		if i := slices.IndexFunc(n.Remotes, func(link LinkStatus) bool { return link.Cluster == other.name }); i >= 0 {
			return n.Remotes[i]
		}
	}
	return LinkStatus{}
}

func (s *site) awaitLink(other *site, want LinkState) {
	s.t.Helper()
	s.await(s.name+"'s link to "+other.name, func() any { return s.linkTo(other).State }, want)
}

func (s *site) awaitNote(other *site, text string) {
	s.t.Helper()
	s.await(s.name+" notes "+text, func() any { return strings.Contains(fmt.Sprint(s.linkTo(other).Notes), text) }, true)
}

// running counts the links, streams, series and notes of all the brokers.
func (s *site) running() any {
	notes, _, err := s.cluster.Store.List(s.t.Context(), notesPrefix)
	s.must(err)
	count := len(notes)
	for _, b := range s.brokers {
		count += len(b.geo.ownReports(func(tenancy.NamespaceID) bool { return true }))
	}
	return count
}

// gauge adds up one metric over the brokers.
func (s *site) gauge(name string) (sum float64) {
	for _, b := range s.brokers {
		families, err := b.metrics.Gather()
		s.must(err)
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				if family.GetName() == name {
					sum += metric.GetGauge().GetValue()
				}
			}
		}
	}
	return sum
}
