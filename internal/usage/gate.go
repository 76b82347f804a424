package usage

import (
	"time"

	"github.com/terrace/terrace/tenancy"
)

// Guard is a broker's storage gate.
type Guard struct{}

// Admit decides on a batch before it has offsets.
func (g *Guard) Admit(namespace *tenancy.Namespace, bytes int) (throttle time.Duration, err error) {
	return 0, nil
}
