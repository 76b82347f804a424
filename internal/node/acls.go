package node

import (
	"context"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/tenancy/acl"
)

func (n *Node) openACLs(ctx context.Context, backend *admin.Backend) (*acl.Registry, error) {
	acls, err := acl.Open(ctx, acl.Options{Store: backend.Store, Tenancy: backend.Tenancy, Log: n.log})
	if err == nil {
		n.onStop(acls.Close)
	}
	return acls, err
}
