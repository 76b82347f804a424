package geo

import (
	"context"
	"errors"
	"slices"

	"github.com/terrace/terrace/tenancy"
)

// consents is the check that this side makes, whatever the other side has made.
func (s *Service) consents(n *tenancy.Namespace, remote string) bool {
	return !n.Deleted && !n.Attachment.ReadOnly && n.Policy.Geo.Shares(s.self) && n.Policy.Geo.Shares(remote)
}

// exchanges reports whether a remote has consent, and has joined the namespace too.
func (s *Service) exchanges(n *tenancy.Namespace, remote string) bool {
	return s.consents(n, remote) && slices.Contains(n.Remotes(), remote)
}

// shared finds a namespace that a remote may know of. It refuses only on a cache that has caught up,
// since the remote takes a refusal to mean that this cluster has left.
func (s *Service) shared(ctx context.Context, remote, name string) (*tenancy.Namespace, error) {
	for fresh := false; ; fresh = true {
		if n, err := s.options.Tenancy.Lookup(name); err == nil && s.consents(n, remote) {
			return n, nil
		}
		if fresh {
			return nil, errNotShared
		}
		if err := s.options.Tenancy.Sync(ctx); err != nil {
			return nil, err
		}
	}
}

// agreed is shared, for a namespace that the two clusters have found to be the same.
func (s *Service) agreed(ctx context.Context, remote string, about subject) (*tenancy.Namespace, error) {
	n, err := s.shared(ctx, remote, about.Namespace)
	if err == nil && (!slices.Contains(n.Remotes(), remote) || n.Geo().Lineage != about.Lineage) {
		return nil, errors.New("the two clusters have yet to agree on the namespace")
	}
	return n, err
}

func subjectOf(n *tenancy.Namespace) subject {
	return subject{Namespace: n.String(), Lineage: n.Geo().Lineage}
}

// acceptOffer makes the namespace that a remote offers, if its tenant here allows that.
func (s *Service) acceptOffer(ctx context.Context, remote string, request catalogueRequest) (*tenancy.Namespace, error) {
	scope, err := tenancy.ParseNamespace(request.Namespace)
	if err != nil {
		return nil, errNotShared
	}
	state, err := copyOf(s.self, remote, request.greeting, request.Joined)
	if err != nil {
		return nil, errNotShared
	}
	switch err := s.options.Tenancy.CreateCopy(ctx, scope, remote, state); {
	case err == nil:
		s.audit(remote, "created namespace %s", scope)
	case errors.Is(err, tenancy.ErrNotFound):
		return nil, errNotShared
	case errors.Is(err, tenancy.ErrQuota) || !errors.Is(err, tenancy.ErrConflict):
		return nil, err
	}
	return s.shared(ctx, remote, request.Namespace)
}
