package chaos

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

// chaosSettings reads CHAOS_SEED, which is random unless set, and CHAOS_DURATION.
func chaosSettings(t *testing.T) (seed uint64, duration time.Duration) {
	t.Helper()
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("CHAOS_DURATION"), "0"))
	harness.Check(t, "CHAOS_DURATION", err)
	seed, err = strconv.ParseUint(cmp.Or(os.Getenv("CHAOS_SEED"), fmt.Sprint(rand.Uint32())), 10, 64)
	harness.Check(t, "CHAOS_SEED", err)
	t.Logf("CHAOS_SEED=%d", seed)
	return seed, duration
}
