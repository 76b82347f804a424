package main

import (
	"testing"
	"time"
)

func TestKeepingLessAsksFirst(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.ok("namespace set acme/prod offload.store=local offload.keep=2d retention.time=2s")
		o.ok("namespace set acme/prod offload.keep=1d") // Nothing is kept yet.
		o.produce("orders", 30)
		time.Sleep(15 * time.Second)

		const amount = "what offload.keep holds in the bucket, at once or sooner than before, 30 records"
		o.ok("namespace set acme/prod offload.keep=3d")
		o.fails("namespace set acme/prod offload.keep=1h", amount)
		o.fails("namespace unset acme/prod offload.keep", amount)
		o.fails("cluster set retention.max-time=1h", amount)
		o.ok("namespace get acme/prod", "offload.keep 3d namespace")
		o.ok("namespace set acme/prod offload.keep=0 --yes", amount)
	})
}
