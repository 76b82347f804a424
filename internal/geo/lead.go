package geo

import (
	"context"
	"errors"
	"sync"

	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// A leader keeps one link running for each namespace and remote, while its node is the controller.
// A deposed one may run on for a moment, which is harmless: all that links do can be done twice.
type leader struct {
	*Service
	tenancyVersion  uint64
	clusterRevision meta.Revision
	namespaces      map[tenancy.NamespaceID]led
	swept           bool
	linking         sync.WaitGroup
}

// led is a replicated namespace, as the leader last saw it.
type led struct {
	*tenancy.Namespace
	topics uint64
}

func (s *Service) lead() {
	l := &leader{Service: s}
	defer l.linking.Wait()
	s.everyTick(func() {
		if s.options.Cluster.Controller() != s.options.Cluster.Self().ID {
			l.tenancyVersion, l.namespaces, l.swept = 0, nil, false
			l.keepLinks()
			return
		}
		ctx, cancel := context.WithTimeout(s.ctx, serveTimeout)
		defer cancel()
		if err := l.tick(ctx); err != nil && s.ctx.Err() == nil {
			s.sparseLog.Warn().Err(err).Msg("cannot bring replication in line with the policies")
		}
	})
}

func (l *leader) tick(ctx context.Context) (err error) {
	if version := l.options.Tenancy.Version(); version != l.tenancyVersion {
		if err = l.settleAll(ctx); err == nil {
			l.tenancyVersion = version
		}
		l.keepLinks()
	}
	if revision := l.options.Cluster.Revision(); revision != l.clusterRevision {
		l.clusterRevision = revision
		for id, n := range l.namespaces {
			if _, mark := l.catalogue(id); mark != n.topics {
				l.namespaces[id] = led{n.Namespace, mark}
				l.tell(n.Namespace)
			}
		}
	}
	if !l.swept && err == nil && l.options.Store.Available() {
		err = l.sweepNotes(ctx)
		l.swept = err == nil
	}
	return err
}

// settleAll gives each namespace that has changed the state that its policies ask for.
func (l *leader) settleAll(ctx context.Context) (failures error) {
	next := map[tenancy.NamespaceID]led{}
	for _, n := range l.options.Tenancy.Namespaces() {
		known := l.namespaces[n.ID]
		if n.Deleted || n.StoredGeo() == nil && !replicated(l.self, n.Policy.Geo) {
			continue
		}
		if known.Namespace != n {
			settled, err := l.update(ctx, n.ID, unchanged)
			switch {
			case errors.Is(err, errNotShared):
				continue
			case err != nil:
				failures = errors.Join(failures, err)
			default:
				known.Namespace = settled
				l.tell(settled)
			}
		}
		if known.Namespace != nil {
			next[n.ID] = known
		}
	}
	for id := range l.namespaces {
		l.swept = l.swept && next[id].Namespace != nil
	}
	l.namespaces = next
	return failures
}

// keepLinks starts the links that are wanted, and stops the others.
func (l *leader) keepLinks() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, running := range l.links {
		if n, found := l.namespaces[id.Namespace]; !found || !l.consents(n.Namespace, id.Remote) {
			running.stop()
			delete(l.links, id)
			l.swept = false
		}
	}
	for _, n := range l.namespaces {
		for _, remote := range n.Policy.Geo.Clusters.Names() {
			id := stream.Link{Namespace: n.ID, Remote: remote}
			if remote != l.self && l.links[id] == nil && l.consents(n.Namespace, remote) {
				ctx, stop := context.WithCancel(l.ctx)
				started := newLink(l.Service, id, stop)
				l.links[id] = started
				l.linking.Go(func() { started.run(ctx) })
			}
		}
	}
}

// tell has a namespace's links look at it again, and ask their remotes to.
func (l *leader) tell(n *tenancy.Namespace) {
	for _, remote := range n.Policy.Geo.Clusters.Names() {
		if running := l.link(stream.Link{Namespace: n.ID, Remote: remote}); running != nil {
			running.news.Store(true)
			running.wake()
		}
	}
}

// link returns nil unless this node runs it.
func (s *Service) link(id stream.Link) *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.links[id]
}

func (s *Service) answerNews(_ context.Context, id stream.Link) (struct{}, error) {
	if running := s.link(id); running != nil {
		running.wake()
	}
	return struct{}{}, nil
}
