package node

import (
	"context"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/kafkaproto"
	"github.com/terrace/terrace/tenancy"
)

// letterCheckTimeout bounds the check of a batch of dead letters against its topic's schemas.
const letterCheckTimeout = 10 * time.Second

// startShares starts the broker's part in the records of share groups, once it has groups and schemas.
func (n *Node) startShares(services kafkaproto.Options) *shares.Service {
	service := shares.New(shares.Options{
		Cluster: n.cluster, Partitions: services.Partitions, Groups: services.Groups, Configs: services.Groups.Configs(), Quotas: services.Quotas,
		Peers: n.peers, Caller: n.caller, MemoryBytes: n.memory.shares, Log: n.log, Metrics: n.metrics,
		CheckSchemas: func(ctx context.Context, topic *partition.Settings, batch recordbatch.Batch) error {
			checker := services.Schemas.Checker(topic.Namespace, time.Now().Add(letterCheckTimeout))
			return checker.Check(ctx, batch, topic.Validate == tenancy.ValidatePayload)
		},
	})
	n.onStop(service.Close)
	services.Groups.SetShareStates(service)
	return service
}
