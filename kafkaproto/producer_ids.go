package kafkaproto

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy/acl"
)

// Whoever writes under a producer's ID can fence it, make its next batches pass for retries, or add
// records to its transaction. Kafka lets any writer of a topic do so. Here an idempotent producer's
// ID is marked with its user, and a transactional one's is good only beside its transactional ID.
//
// The mark is a hash of the principal, XORed into the incarnation at the top of the ID. So checking
// needs no state, and the shuffled sequence number below still makes the ID unique.
const markShift = 63 - meta.ProducerIncarnationBits

// vouched is a transactional ID and producer ID that the coordinator has confirmed as a pair.
type vouched struct {
	transactionalID string
	producerID      int64
}

// markOf is never zero, which is the mark of transactional producers and of clients with no login.
func markOf(principal string) int64 {
	sum := sha256.Sum256([]byte(principal))
	return max(int64(binary.BigEndian.Uint32(sum[:])>>(32-meta.ProducerIncarnationBits)), 1)
}

func (s *scope) mark() int64 {
	if s.login != nil && s.ownMark == 0 {
		s.ownMark = markOf(s.login.Principal())
	}
	return s.ownMark
}

// markProducerID makes a new ID the client's.
func (s *scope) markProducerID(id int64) int64 { return id ^ s.mark()<<markShift }

// mayBeIdempotent passes, as Kafka does, whoever may write to some topic.
func (s *scope) mayBeIdempotent() error {
	if s.superUser() || s.settle(s.acls().DecideAny(s.client(), acl.Write, acl.Topic), acl.Write, acl.Topic, "") {
		return nil
	}
	return s.mayOnCluster(acl.IdempotentWrite)
}

// mayUseProducer checks a batch's producer against the client and its request.
func (s *scope) mayUseProducer(batch recordbatch.Batch, transactionalID *string) error {
	switch id := batch.ProducerID(); {
	case id < 0 || s.superUser():
		return nil
	case batch.IsTransactional():
		return s.may(acl.Write, acl.TransactionalID, emptyIfNull(transactionalID))
	case !s.knowsIncarnation(id>>markShift ^ s.mark()):
		s.refused("producer ID %d is not this user's", id)
		return explain(kerr.ClusterAuthorizationFailed, "producer ID %d was not given to %s by this cluster: start a new producer", id, s.login.Principal())
	}
	return nil
}

// knowsIncarnation includes those of the namespace's other clusters, so that a producer carries on after a switch.
func (s *scope) knowsIncarnation(top int64) bool {
	return s.server.opts.Cluster.IsProducerIncarnation(top) || s.namespace.Geo().KnowsProducers(top)
}

// isVouched reports whether a batch may join a transaction that is open in its partition without
// the coordinator being asked whose it is.
func (s *scope) isVouched(transactionalID string, producerID int64) bool {
	return s.superUser() || s.vouched == vouched{transactionalID, producerID}
}

func (s *scope) vouch(transactionalID string, producerID int64) {
	s.vouched = vouched{transactionalID, producerID}
}
