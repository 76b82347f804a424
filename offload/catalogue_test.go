package offload

import (
	"testing"

	"github.com/terrace/terrace/internal/meta"
)

func FuzzStoreRecord(f *testing.F) {
	const key = "stores/cold"
	f.Add(meta.Put(key, storeRecordVersion, StoreConfig{Name: "cold", URL: "s3://bucket/prefix"}).Value)
	f.Fuzz(func(t *testing.T, value []byte) {
		c := newCatalogue(nil)
		defer c.close()
		err := c.Reset([]meta.KV{{Key: key, Value: value, Revision: 1}})
		if stores := c.list(); err == nil && (len(stores) != 1 || value[0] != storeRecordVersion) {
			t.Errorf("%q was read as %+v", value, stores)
		}
	})
}
