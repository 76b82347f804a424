package meta

import "testing"

// FuzzIdentity also stands for the other records that are a version and plain JSON.
func FuzzIdentity(f *testing.F) {
	f.Add(Identity{Name: "east", LedgerIncarnation: 5, ProducerIncarnation: 7}.put().Value)
	f.Fuzz(func(t *testing.T, value []byte) {
		identity, err := decodeIdentity(KV{Key: IdentityKey, Value: value})
		if err != nil {
			return
		}
		if again, err := decodeIdentity(KV{Key: IdentityKey, Value: identity.put().Value}); err != nil || again != identity {
			t.Errorf("%+v came back as %+v, %v", identity, again, err)
		}
	})
}
