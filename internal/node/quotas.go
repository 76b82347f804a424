package node

import (
	"context"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/acl"
	"github.com/terrace/terrace/tenancy/groupconfig"
	"github.com/terrace/terrace/tenancy/quota"
)

// openQuotas starts a broker's part in the rate and count quotas.
func (n *Node) openQuotas(ctx context.Context, backend *admin.Backend, partitions *partition.Manager, acls *acl.Registry,
	groupConfigs *groupconfig.Registry,
) (*quota.Service, error) {
	demand := cluster.NewExchange[quota.DemandReport](n.cluster, n.peers, quota.DemandMethod)
	n.onStop(demand.Close)
	usage := cluster.NewExchange[quota.UsageReport](n.cluster, n.peers, quota.UsageMethod)
	n.onStop(usage.Close)
	quotas, err := quota.Open(ctx, quota.Options{
		Store: backend.Store, Tenancy: backend.Tenancy, Demand: demand, Usage: usage,
		Records: []func(tenancy.NamespaceID) int64{n.cluster.MetadataBytes, acls.Bytes, groupConfigs.Bytes}, Chains: partitions.MetadataBytes,
		Audit: backend.Audit, Log: n.log, Metrics: n.metrics,
	})
	if err != nil {
		return nil, err
	}
	n.onStop(quotas.Close)
	n.cluster.LimitMetadata(quotas.AdmitMetadata)
	groupConfigs.LimitMetadata(quotas.AdmitMetadata)
	return quotas, nil
}
