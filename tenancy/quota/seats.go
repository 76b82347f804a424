package quota

import (
	"maps"

	"github.com/google/uuid"

	"github.com/terrace/terrace/tenancy"
)

// A role is what a client does with a topic.
type role uint8

const (
	producer role = iota
	consumer
	roles
)

var roleNames = [roles]struct{ quota, things string }{{"quota.topic-producers", "producers"}, {"quota.topic-consumers", "consumers"}}

type seat struct {
	topic uuid.UUID
	role  role
}

// A seatTable counts a broker's connections by topic, and by the hash of their host, user and client ID.
//
// Kafka has no name for a client, and one client connects to many brokers. So connections that look
// alike count as the most that any one broker has of them. Only topics with a quota are in the table.
type seatTable map[uuid.UUID]map[uint64]int64

func (t seatTable) clone() seatTable {
	cloned := make(seatTable, len(t))
	for topic, takers := range t {
		cloned[topic] = maps.Clone(takers)
	}
	return cloned
}

// AdmitProducer counts the connection among a topic's producers until it closes, or refuses it.
func (c *Client) AdmitProducer(topic uuid.UUID) error {
	if c == nil {
		return nil
	}
	return c.takeSeat(seat{topic, producer}, c.caller.Namespace.Policy.TopicProducers)
}

// AdmitConsumer is AdmitProducer for a topic's consumers.
func (c *Client) AdmitConsumer(topic uuid.UUID) error {
	if c == nil {
		return nil
	}
	return c.takeSeat(seat{topic, consumer}, c.caller.Namespace.Policy.TopicConsumers)
}

func (c *Client) takeSeat(wanted seat, limit int64) error {
	if limit == tenancy.Unlimited || c.seats[wanted] != 0 {
		return nil
	}
	s, identity := c.service, hashOf(c.caller.Host, c.caller.User, c.caller.ClientID)
	others := s.options.Usage.Others()
	s.mu.Lock()
	defer s.mu.Unlock()
	table := s.seats[wanted.role]
	most := map[uint64]int64{}
	maps.Copy(most, table[wanted.topic])
	for _, report := range others {
		for taker, n := range report.Seats[wanted.role][wanted.topic] {
			most[taker] = max(most[taker], n)
		}
	}
	var taken int64
	for _, n := range most {
		taken += n
	}
	if isNew := table[wanted.topic][identity] == most[identity]; isNew && taken >= limit {
		names := roleNames[wanted.role]
		return s.refuse(c.caller, names.quota, "the topic has %d %s, and the %s of namespace %s is %d",
			taken, names.things, names.quota, c.caller.Namespace, limit)
	}
	if table[wanted.topic] == nil {
		table[wanted.topic] = map[uint64]int64{}
	}
	if c.seats == nil {
		c.seats = map[seat]uint64{}
	}
	table[wanted.topic][identity]++
	c.seats[wanted] = identity
	s.announce()
	return nil
}

// vacateSeats is called with the service's mu.
func (c *Client) vacateSeats() {
	for taken, identity := range c.seats {
		table := c.service.seats[taken.role]
		takers := table[taken.topic]
		if takers[identity]--; takers[identity] == 0 {
			delete(takers, identity)
		}
		if len(takers) == 0 {
			delete(table, taken.topic)
		}
		c.service.announce()
	}
}
