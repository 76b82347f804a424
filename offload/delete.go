package offload

import (
	"context"

	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/objectstore"
)

// Delete removes a segment, or whatever an unfinished upload of it left. The manifest goes
// first, so that no reader finds half a segment. Deleting again is harmless.
func (s *Service) Delete(ctx context.Context, object Object) error {
	if _, _, err := s.storeOf(ctx, object); err != nil {
		return err
	}
	s.cache.forget(object)
	return s.change(ctx, "delete", object.Store, "", object.Stem+format.ManifestExt, func(driver objectstore.Driver) error {
		for _, ext := range []string{format.ManifestExt, format.IndexExt, format.LogExt} {
			if err := driver.Delete(ctx, object.Stem+ext); err != nil {
				return err
			}
		}
		return driver.Abort(ctx, object.Stem+format.LogExt)
	})
}
