package archiving

import (
	"slices"
	"time"

	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

const (
	// exportEvery is how often a broker looks for archived records that Parquet lacks.
	exportEvery = 2 * time.Second
	// exportRest is how long a namespace rests after a failure.
	exportRest = 20 * time.Second
)

// tendPartitions returns the step that starts this broker's Parquet runs, and the mending of its
// read-only partitions. Namespaces that have neither cost it nothing.
func (s *Service) tendPartitions() func() {
	var (
		tended  []*tenancy.Namespace
		version uint64
	)
	return func() {
		if now := s.options.Tenancy.Version() + 1; now != version {
			version = now
			tended = slices.DeleteFunc(slices.Clone(s.options.Tenancy.Namespaces()), func(n *tenancy.Namespace) bool {
				return !exports(n) && !n.Attachment.ReadOnly
			})
		}
		for _, n := range tended {
			if n.Attachment.ReadOnly {
				s.tending.spawn(&s.running, n.ID, func() { s.mend(n) })
				continue
			}
			s.tending.spawn(&s.running, n.ID, func() {
				if err := s.export(s.ctx, n.ID); err != nil {
					s.report("parquet", n, err)
					statelog.Pause(s.ctx, exportRest)
				}
			})
		}
	}
}
