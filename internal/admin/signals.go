package admin

import (
	"context"
	"net/http"

	"github.com/terrace/terrace/internal/signals"
)

func (a *api) addSignals() {
	op := operation{http.MethodGet, "/v1/cluster/signals", "Get the last half hour of disks, journals, backlog and the metadata store", requestTimeout}
	serve(a, op, func(ctx context.Context, _ *nothing) (signals.History, error) { return a.Signals.Gather(ctx), nil })
}
