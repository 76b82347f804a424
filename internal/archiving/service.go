// Package archiving makes a namespace's archive more than its segments. The controller saves each
// namespace's state there when it has changed, and removes what deleted topics and namespaces leave.
// Each broker writes its own partitions as Parquet. Any node restores an archive into a namespace.
//
// What Flush and Restore have done is durable when they return nil, and either may be run again
// after an error. A Service and a Fence are safe for concurrent use.
package archiving

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// workTimeout bounds one piece of background work, so that a store which hangs does not hold it for ever.
const workTimeout = 2 * time.Minute

// Options configure a Service.
type Options struct {
	Store    meta.Store
	Identity meta.Identity
	Tenancy  *tenancy.Registry
	Cluster  *cluster.Cluster
	Stores   *offload.Service
	// Partitions, Groups and Shares are nil on a node that is no broker.
	Partitions *partition.Manager
	Groups     *groups.Service
	Shares     *shares.Service
	Schemas    *schemas.Service // Nil saves and restores none, and gives Parquet no typed columns.
	// LocalRoom, if set, says how many more bytes a namespace may put in the local store.
	LocalRoom func(tenancy.NamespaceID) int64
	Peers     *peer.Server
	Caller    *peer.Caller
	Log       zerolog.Logger
	Metrics   prometheus.Registerer
}

// Service is one node's part in saving, exporting and restoring archives.
type Service struct {
	options  Options
	troubles zerolog.Logger // Sampled, since a store that is down fails every namespace.
	metrics  metrics

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	keeper      keeper
	exporting   turns[tenancy.NamespaceID]
	exportSlots chan struct{} // Holds a token for each run in memory.
	restoring   turns[tenancy.Scope]
	// tending is held by a namespace's background work on this broker's partitions, and its rest after a failure.
	tending turns[tenancy.NamespaceID]
}

// New starts a service.
func New(options Options) *Service {
	s := &Service{
		options: options, metrics: newMetrics(options.Metrics), exportSlots: make(chan struct{}, maxExports),
		troubles: options.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if options.Partitions == nil {
		return s
	}
	s.serveBroker()
	janitor := &janitor{Service: s}
	s.every(saveEvery, s.keepAll)
	s.every(janitorEvery, janitor.look)
	s.every(exportEvery, s.tendPartitions())
	return s
}

// Close stops the background work, and waits for it.
func (s *Service) Close() {
	s.cancel()
	s.running.Wait()
}

func (s *Service) every(period time.Duration, work func()) {
	s.running.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				work()
			case <-s.ctx.Done():
				return
			}
		}
	})
}

// report counts and logs a failure of background work, which is tried again later.
func (s *Service) report(work string, namespace fmt.Stringer, err error) {
	if err != nil && s.ctx.Err() == nil {
		s.metrics.failures.WithLabelValues(work).Inc()
		s.troubles.Warn().Err(err).Str("work", work).Stringer("namespace", namespace).Msg("cannot keep the archive up to date")
	}
}

// Flush returns once a namespace's archived records are in Parquet, if its policy asks for that,
// and its state as of the call is saved. A nil Service does nothing.
func (s *Service) Flush(ctx context.Context, namespace tenancy.NamespaceID) error {
	if s == nil {
		return nil
	}
	var failures error
	if n, found := s.options.Tenancy.Namespace(namespace); found && exports(n) {
		_, failures = askBrokers(ctx, s, methodExport, s.answerExport, namespace)
	}
	_, err := askWho(ctx, s, s.controller, methodSave, s.answerSave, namespace)
	return errors.Join(failures, err)
}

func (s *Service) controller(context.Context) (cluster.NodeID, error) {
	return s.options.Cluster.Controller(), nil
}

func (s *Service) isController() bool {
	return s.options.Cluster.Controller() == s.options.Cluster.Self().ID
}

// leads is false without etcd, since another broker may be the controller by then.
func (s *Service) leads() bool { return s.isController() && s.options.Store.Available() }

func (s *Service) writer(namespace tenancy.NamespaceID) state.Writer {
	return state.Writer{ClusterID: s.options.Identity.ClusterID, NamespaceID: uint64(namespace)}
}

func dirOf(n *tenancy.Namespace) state.Dir {
	tenant, name := n.ArchiveName()
	return state.Dir{Tenant: tenant, Namespace: name}
}

func writable(n *tenancy.Namespace) bool { return !n.Deleted && !n.Attachment.ReadOnly }

// archives reports whether this cluster writes the namespace's archive.
func archives(n *tenancy.Namespace) bool {
	return writable(n) && n.Policy.OffloadStore != ""
}

func (s *Service) userTopics(namespace tenancy.NamespaceID) []*cluster.Topic {
	var topics []*cluster.Topic
	for _, topic := range s.options.Cluster.Topics(namespace) {
		if !topic.Internal {
			topics = append(topics, topic)
		}
	}
	return topics
}

func scopeOf(n *tenancy.Namespace) tenancy.Scope {
	return tenancy.Scope{Tenant: n.Tenant, Namespace: n.Name}
}
