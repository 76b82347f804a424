package quota

import (
	"math"
	"testing"
	"time"
)

// Brokers that stall together would each go on at the whole rate that they had while the others were idle.
func TestAStalledBrokerFallsBackToAnEvenShare(t *testing.T) {
	var b bucket
	now := time.Unix(1000, 0)
	b.setLimit(3000, 3, now)
	b.reshare(nil, 3, now)
	b.join(100_000, false, now)
	before := b.paid
	b.until(math.Inf(1), now.Add(10*time.Second))
	if gained := b.paid - before; gained != 750+9750 {
		t.Fatalf("a stall of 10 s paid %v, want a quarter of a second at 3000 and the rest at 1000", gained)
	}
}
