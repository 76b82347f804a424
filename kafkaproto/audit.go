package kafkaproto

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/quota"
)

// changed and refused write the current request's lines of the audit log.
func (s *scope) changed(format string, args ...any) {
	s.server.opts.Audit.Change(s.event(format, args...))
}

func (s *scope) refused(format string, args ...any) {
	s.server.opts.Audit.Refusal(s.event(format, args...))
}

func (s *scope) event(format string, args ...any) access.Event {
	return access.Event{
		Who: s.login, Source: strings.TrimPrefix(s.clientHost, "/"), Scope: s.namespace.String(),
		Action: s.api.Name(), Detail: fmt.Sprintf(format, args...),
	}
}

// changedUnless records a change unless it is known to have failed, and passes its error on.
// Otherwise a client could hide a change by hanging up while it is made.
func (s *scope) changedUnless(err error, format string, args ...any) error {
	switch {
	case err == nil:
		s.changed(format, args...)
	case errors.Is(err, meta.ErrUnknownOutcome), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		s.changed("not confirmed: "+format, args...)
	case errors.Is(err, cluster.ErrQuota) && !errors.Is(err, quota.ErrExceeded): // That package records its own.
		s.server.opts.Audit.QuotaRefusal(s.namespace, s.login, s.client().Host, err)
	}
	return err
}
