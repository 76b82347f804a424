package node

import (
	"context"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

func (n *Node) openGroupConfigs(ctx context.Context, backend *admin.Backend) (*groupconfig.Registry, error) {
	configs, err := groupconfig.Open(ctx, groupconfig.Options{Store: backend.Store, Tenancy: backend.Tenancy, Log: n.log})
	if err == nil {
		n.onStop(configs.Close)
	}
	return configs, err
}
