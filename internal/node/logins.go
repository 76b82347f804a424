package node

import (
	"context"
	"fmt"
	"os"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/kafkaproto"
	"github.com/terrace/terrace/tenancy/access"
)

// openLogins gives the backend its audit log and its users. It needs the backend's tenancy.
func (n *Node) openLogins(ctx context.Context, backend *admin.Backend) error {
	log, err := n.openAuditLog()
	if err != nil {
		return fmt.Errorf("--audit-log: %w", err)
	}
	backend.Audit = access.NewAudit(log, n.metrics)
	n.onStop(backend.Audit.Flush)
	backend.Access, err = access.Open(ctx, access.Options{
		Store: backend.Store, Tenancy: backend.Tenancy, Audit: backend.Audit, Log: n.log, Metrics: n.metrics,
	})
	if err != nil {
		return err
	}
	n.onStop(backend.Access.Close)
	return nil
}

func (n *Node) openAuditLog() (zerolog.Logger, error) {
	if n.config.AuditLog == "" {
		return n.log, nil
	}
	file, err := os.OpenFile(n.config.AuditLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return zerolog.Logger{}, err
	}
	n.onStop(func() { file.Close() })
	return zerolog.New(file).With().Timestamp().Int32("node", n.self.ID).Logger(), nil
}

// withLogins completes the Kafka server's options.
func (n *Node) withLogins(backend *admin.Backend, options kafkaproto.Options) kafkaproto.Options {
	options.Access, options.Audit = backend.Access, backend.Audit
	options.LoginRequired, options.SessionLifetime = n.loginListeners(), n.config.SessionLifetime
	return options
}
