package tenancy

import (
	"context"

	"github.com/terrace/terrace/internal/meta"
)

// Attachment says which archive a restored namespace came from. It is zero for any other.
type Attachment struct {
	Store     string `json:"store"`
	Tenant    string `json:"tenant"`
	Namespace string `json:"namespace"`
	ReadOnly  bool   `json:"read_only,omitempty"`
}

// Attach records which archive a namespace is restored from, and whether it may write there.
// Only ReadOnly can change afterwards, and only to false.
func (r *Registry) Attach(ctx context.Context, id NamespaceID, attachment Attachment) error {
	return r.change(ctx, func(s *snapshot, _ *headRecord) ([]meta.Op, error) {
		n := s.byID.Get(id)
		if n == nil || n.Deleted {
			return nil, Errorf(ErrNotFound, "the namespace was deleted meanwhile")
		}
		takenOver := n.Attachment
		takenOver.ReadOnly = false
		switch {
		case attachment == n.Attachment:
			return nil, nil
		case n.Attachment != Attachment{} && attachment != takenOver:
			return nil, Errorf(ErrConflict, "namespace %s is restored from %s/%s in store %s already: restore to another with --to",
				n, n.Attachment.Tenant, n.Attachment.Namespace, n.Attachment.Store)
		}
		record := *n.record
		record.Attachment = attachment
		return []meta.Op{record.put()}, nil
	})
}
