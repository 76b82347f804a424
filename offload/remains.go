package offload

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/offload/objectstore"
)

// maxStoresAsked bounds the stores that Remains lists at once.
const maxStoresAsked = 16

// Remainder is what one store holds of a namespace.
type Remainder struct {
	Store string
	objectstore.Holdings
	// Unfinished counts the keys that have parts of an upload.
	Unfinished int
	// VersionsUnknown means that the store would only name its current objects: so Objects is
	// known, and the rest of the holdings is not.
	VersionsUnknown bool
	// Err is why the store could not be listed. It may name the bucket.
	Err error
}

// Remains lists a namespace's prefix in every store. It leaves out those that hold nothing there.
func (s *Service) Remains(ctx context.Context, tenant, namespace string) []Remainder {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	stores := s.catalogue.all()
	remainders := make([]Remainder, len(stores))
	var group errgroup.Group
	group.SetLimit(maxStoresAsked)
	for i, st := range stores {
		group.Go(func() error {
			r := &remainders[i]
			r.Store = st.config.Name
			r.Err = st.use(ctx, func(d objectstore.Driver) error { return r.measure(ctx, d, tenant+"/"+namespace+"/") })
			if errors.Is(r.Err, fs.ErrNotExist) && r.Store == LocalStore {
				r.Err = nil // Its directory is made by the first write.
			}
			return nil
		})
	}
	_ = group.Wait() // Each error is with its store.
	return slices.DeleteFunc(remainders, func(r Remainder) bool {
		return r.Err == nil && r.Objects+r.OldVersions+r.Unfinished == 0
	})
}

func (r *Remainder) measure(ctx context.Context, driver objectstore.Driver, prefix string) (err error) {
	measurer, able := driver.(objectstore.Measurer)
	if able {
		r.Holdings, err = measurer.Measure(ctx, prefix)
	}
	// Listing versions takes a permission of its own, and not every store can.
	if r.VersionsUnknown = !able || err != nil; r.VersionsUnknown {
		r.Holdings = objectstore.Holdings{}
		if r.Objects, err = countKeys(driver.List(ctx, prefix)); err != nil {
			return err
		}
	}
	r.Unfinished, err = countKeys(driver.Unfinished(ctx, prefix))
	return err
}

func countKeys(keys iter.Seq2[string, error]) (count int, _ error) {
	for _, err := range keys {
		if err != nil {
			return count, err
		}
		count++
	}
	return count, nil
}
