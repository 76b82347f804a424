package kafkaproto

import (
	"fmt"
	"time"

	"github.com/terrace/terrace/tenancy/access"
)

// revocationInterval is how soon a connection that sends nothing ends after its rights have.
const revocationInterval = 500 * time.Millisecond

// rightsVersion rises with every change that can give or take rights.
func (s *Server) rightsVersion() uint64 { return s.opts.Access.Version() + s.opts.Tenancy.Version() }

func (s *Server) recheck(current *session) (*access.Identity, error) {
	identity, err := s.opts.Access.Recheck(current.identity)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errLoginRevoked, err)
	}
	if n := current.namespace; n != nil && identity.Roles(n) == 0 {
		return nil, fmt.Errorf("%w: the user has no role left in namespace %s", errLoginRevoked, n)
	}
	return identity, nil
}

// watchRights ends the connections whose rights have gone, without waiting for their next request.
func (s *Server) watchRights() {
	ticker := time.NewTicker(revocationInterval)
	defer ticker.Stop()
	for checked := uint64(0); ; {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		if version := s.rightsVersion(); version != checked {
			checked = version
			s.endRevoked()
		}
	}
}

func (s *Server) endRevoked() {
	s.mu.Lock()
	conns := make([]*conn, 0, len(s.conns))
	for c := range s.conns {
		conns = append(conns, c)
	}
	s.mu.Unlock()
	for _, c := range conns {
		if current := c.login.session.Load(); current != nil {
			if _, err := s.recheck(current); err != nil {
				c.abort(err)
			}
		}
	}
}
