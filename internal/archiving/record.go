package archiving

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// archiving/<namespace ID> holds recordVersion, and then a record in JSON.
const (
	recordPrefix  = "archiving/"
	recordVersion = 1
)

// record is what must outlive a namespace, so that its objects can be removed.
type record struct {
	ID        tenancy.NamespaceID `json:"id"`
	Tenant    string              `json:"tenant"`
	Namespace string              `json:"namespace"`
	// Stores may hold its state and its Parquet files. Each is added before the first write there.
	Stores []string `json:"stores,omitempty"`
	// Restored has the saved policies that a read-only restore has dealt with. So running it again
	// undoes nothing that was set here.
	Restored map[string]string `json:"restored,omitempty"`
	// Claiming means that a take-over has begun, and that the archive is not yet the namespace's.
	Claiming bool `json:"claiming,omitempty"`
	// Swept means that the leftovers of its take-over have been deleted.
	Swept bool `json:"swept,omitempty"`
}

func recordKey(id tenancy.NamespaceID) string { return fmt.Sprintf("%s%d", recordPrefix, id) }

func (r record) dir() state.Dir { return state.Dir{Tenant: r.Tenant, Namespace: r.Namespace} }

// editRecord stores what edit makes of a namespace's record, if it reports a change.
func (s *Service) editRecord(ctx context.Context, n *tenancy.Namespace, edit func(*record) bool) (record, error) {
	for {
		r := record{ID: n.ID}
		r.Tenant, r.Namespace = n.ArchiveName()
		kv, err := s.options.Store.Get(ctx, recordKey(n.ID))
		if err == nil && kv.Revision != 0 {
			err = meta.Decode(kv, recordVersion, &r)
		}
		if err != nil || !edit(&r) {
			return r, err
		}
		_, err = s.options.Store.Commit(ctx, meta.Txn{
			If:   []meta.Cond{{Key: recordKey(n.ID), Revision: kv.Revision}},
			Then: []meta.Op{meta.Put(recordKey(n.ID), recordVersion, r)},
		})
		if !errors.Is(err, meta.ErrConflict) {
			return r, err
		}
	}
}

func (s *Service) recordOf(ctx context.Context, n *tenancy.Namespace) (record, error) {
	return s.editRecord(ctx, n, func(*record) bool { return false })
}

// records reads every namespace's, and passes over those that it cannot decode.
func (s *Service) records(ctx context.Context) ([]record, error) {
	stored, _, err := s.options.Store.List(ctx, recordPrefix)
	var records []record
	for _, kv := range stored {
		var r record
		if err := meta.Decode(kv, recordVersion, &r); err != nil {
			s.report("cleanup", r.dir(), err)
		} else {
			records = append(records, r)
		}
	}
	return records, err
}

func (s *Service) setClaiming(ctx context.Context, n *tenancy.Namespace, claiming bool) error {
	_, err := s.editRecord(ctx, n, func(r *record) bool {
		changed := r.Claiming != claiming
		r.Claiming = claiming
		return changed
	})
	return err
}

// rememberStore comes before any write to a store.
func (s *Service) rememberStore(ctx context.Context, n *tenancy.Namespace, store string) (record, error) {
	return s.editRecord(ctx, n, func(r *record) bool {
		if slices.Contains(r.Stores, store) {
			return false
		}
		r.Tenant, r.Namespace = n.ArchiveName()
		r.Stores = append(r.Stores, store)
		return true
	})
}
