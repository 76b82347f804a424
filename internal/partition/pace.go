package partition

import (
	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

const (
	// maxPaces bounds the namespaces whose pace is remembered. One that is forgotten gains a burst.
	maxPaces = 8192
	// uploadBurstBytes may pass offload.rate after a pause.
	uploadBurstBytes = 1 << 20
)

// pace is what one namespace's uploads from this broker share.
type pace struct {
	bytes *rate.Limiter
	// requested bounds the partitions that offload on request, outside the workers' turns.
	requested *semaphore.Weighted
}

func newPaces() *otter.Cache[tenancy.NamespaceID, *pace] {
	return otter.Must(&otter.Options[tenancy.NamespaceID, *pace]{MaximumSize: maxPaces})
}

func (m *Manager) paceOf(namespace *tenancy.Namespace) *pace {
	limit := rate.Inf
	if bytes := namespace.Policy.OffloadBytesPerSecond; bytes > 0 && bytes != never {
		limit = rate.Limit(bytes)
	}
	p, known := m.paces.GetIfPresent(namespace.ID)
	if !known {
		p, _ = m.paces.SetIfAbsent(namespace.ID, &pace{rate.NewLimiter(limit, uploadBurstBytes), semaphore.NewWeighted(archiveWorkers)})
	}
	if p.bytes.Limit() != limit {
		p.bytes.SetLimit(limit)
	}
	return p
}

// UploadTerms returns a namespace's rate on this broker, and the storage class for its store.
func (m *Manager) UploadTerms(namespace *tenancy.Namespace) offload.Terms {
	return offload.Terms{StorageClass: namespace.Policy.OffloadStorageClass, Rate: m.paceOf(namespace).bytes}
}

func (p *Partition) uploadTerms() offload.Terms { return p.manager.UploadTerms(p.Settings().Namespace) }
