package kafkaproto

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/tenancy"
)

var errNoRegistry = explain(kerr.NotEnoughReplicas, "the topic has schemas.validate, and this broker has no schema registry")

// conforms reports whether a batch passes schemas.validate, and otherwise settles it. It holds up
// the connection's later requests, so that batches keep their order.
func (a *produceAppend) conforms(ctx context.Context, p *partition.Partition, batch recordbatch.Batch, level tenancy.Validation) bool {
	call, err := a.call, errNoRegistry
	if registry := call.request.scope.server.opts.Schemas; registry != nil {
		if call.checker == nil {
			call.checker = registry.Checker(call.request.scope.namespace, call.deadline)
		}
		err = call.checker.Check(ctx, batch, level == tenancy.ValidatePayload)
	}
	if errors.Is(err, schemas.ErrUnavailable) {
		err = explain(kerr.NotEnoughReplicas, "%v", err)
	}
	if err != nil {
		p.Decline(batch, err, a) // A retry of a batch that was written gets its offset all the same.
	}
	return err == nil
}
