package offload

import (
	"context"

	"golang.org/x/time/rate"
)

// Terms are what a namespace's policy says about its uploads. The zero value says nothing.
type Terms struct {
	// StorageClass takes the place of the store's own. A directory has none.
	StorageClass string
	// Rate counts bytes.
	Rate *rate.Limiter
}

// pace waits until the terms allow that many more bytes.
func (t Terms) pace(ctx context.Context, bytes int) error {
	if t.Rate == nil || t.Rate.Limit() == rate.Inf {
		return nil
	}
	for burst := max(t.Rate.Burst(), 1); bytes > 0; bytes -= burst {
		if err := t.Rate.WaitN(ctx, min(bytes, burst)); err != nil {
			return err
		}
	}
	return nil
}
