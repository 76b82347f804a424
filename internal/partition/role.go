package partition

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// Role is a topic's part in replication between clusters.
type Role uint8

// The roles.
const (
	RoleNone    Role = iota
	RolePrimary      // It takes writes, and sends all its batches.
	// RoleHandingOver is a primary that takes only the markers of its open transactions.
	RoleHandingOver
	RoleCopy   // It takes only the primary's batches.
	RoleActive // It takes writes, sends those, and takes the other clusters'.
)

// Passive reports whether local writes are refused.
func (r Role) Passive() bool { return r == RoleHandingOver || r == RoleCopy }

// Sends reports whether records go to the other clusters.
func (r Role) Sends() bool { return r != RoleNone && r != RoleCopy }

var errAwaitsPrimary = fmt.Errorf("%w: this is a copy, where only the primary ends a transaction", ErrUnavailable)

// resolveRole completes the settings of a topic whose namespace is known.
func (s *Settings) resolveRole() {
	geo := s.Namespace.Geo()
	if geo == nil || !s.Topic.Replicated() {
		return
	}
	switch {
	case geo.Mode == tenancy.ActiveActive:
		s.Role = RoleActive
	case geo.Primary != geo.Self:
		s.Role = RoleCopy
		s.Refusal = tenancy.Errorf(cluster.ErrReadOnly,
			"namespace %s is a passive copy here: write to cluster %s, or make this one the primary with `terrace geo promote`", s.Namespace, geo.Primary)
	case geo.Successor != "":
		s.Role = RoleHandingOver
		s.Refusal = tenancy.Errorf(ErrUnavailable, "namespace %s is being handed over: write to cluster %s", s.Namespace, geo.Successor)
	default:
		s.Role = RolePrimary
	}
	id := s.Topic.ID
	s.Self = Writer{Cluster: tenancy.OriginOf(geo.Self), Log: binary.BigEndian.Uint64(id[:]) ^ binary.BigEndian.Uint64(id[8:])}
	s.Remotes = s.Namespace.Remotes()
}

// Term is zero unless the topic is replicated and has a primary.
func (s *Settings) Term() tenancy.Term {
	if s.Role == RoleNone || s.Role == RoleActive {
		return tenancy.Term{}
	}
	return s.Namespace.Geo().Term
}

// SendsTo reports whether the topic's records go to a cluster.
func (s *Settings) SendsTo(remote string) bool {
	return s.Role.Sends() && slices.Contains(s.Remotes, remote)
}

// Replicated lists this broker's partitions that have a role. The list stands while Version does.
func (m *Manager) Replicated() []*Partition {
	return m.partitions.where(func(p *Partition) bool { return p.Settings().Role != RoleNone })
}

// admitsLocal decides on a local append by the role, and gives one that it turns away its outcome.
// The caller holds mu.
func (p *Partition) admitsLocal(a *pendingAppend, settings *Settings) bool {
	switch {
	case p.cutting:
		a.err = ErrNotOwner
	case !settings.Role.Passive():
		return true
	case !a.claim.marker:
		a.err = settings.Refusal
		p.state.producers.turnedAway(a.batch.ProducerID())
	case p.hasOpenTxn(a.batch.ProducerID()) && settings.Role == RoleHandingOver:
		return true
	case p.hasOpenTxn(a.batch.ProducerID()):
		a.err = errAwaitsPrimary
	case len(p.inflight) > 0 && settings.Role == RoleHandingOver:
		a.err = settings.Refusal // This marker's first copy may not be durable yet.
	}
	// Any other marker succeeds unwritten. It ends nothing, and would move an end that is to be final.
	return false
}

func (p *Partition) hasOpenTxn(producerID int64) bool {
	known := p.state.producers.byID[producerID]
	return known != nil && known.inTxn()
}

// abortOrphans ends the transactions that began in another cluster, once that no longer writes
// here. No coordinator of this cluster knows them.
func (p *Partition) abortOrphans() {
	if p.Settings().Role == RoleCopy {
		return
	}
	var markers []Marker
	p.mu.Lock()
	switch {
	case p.orphanless || len(p.state.unstable) == 0:
	case len(p.waiting) == 0:
		for id, known := range p.state.producers.byID {
			if known.inTxn() && known.txnCopied {
				markers = append(markers, Marker{ProducerID: id, ProducerEpoch: known.epoch, CoordinatorEpoch: -1})
			}
		}
		p.orphanless = len(markers) == 0
	case len(p.state.origins) > 0:
		p.upkeep.chain.schedule(nowMs()) // The markers may be among what waits.
	}
	p.mu.Unlock()
	for _, marker := range markers {
		p.AppendMarker(marker, false, (*orphanObserver)(p))
	}
}

// orphanObserver is a Partition as the markers of abortOrphans see it.
type orphanObserver Partition

func (o *orphanObserver) Appended(_ Appended, err error) {
	if err != nil && !errors.Is(err, ErrNotOwner) {
		o.upkeep.chain.schedule(nowMs() + choreRetry.Milliseconds())
	}
}
