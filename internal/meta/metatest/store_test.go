package metatest

import (
	"testing"

	"github.com/terrace/terrace/internal/meta"
)

func TestContract(t *testing.T) {
	store := NewStore()
	RunContract(t, store, store.Compact)
}

func TestContractWithoutProgressReports(t *testing.T) {
	store := NewStore()
	RunContract(t, struct{ meta.Store }{store}, store.Compact)
}
