package archiving

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/schemas"
)

func (s *site) tryRegister(subject, text string) (int32, error) {
	r, _, err := s.any().service.options.Schemas.Register(s.Context(), s.namespace(), subject, schemas.Proposal{Text: text})
	return r.ID, err
}

func (s *site) register(subject, text string) int32 {
	s.Helper()
	id, err := s.tryRegister(subject, text)
	s.must(err)
	return id
}

func TestSchemasAreSavedWhenTheyChangeAndRestored(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a")
		old.offload("orders")
		for _, text := range []string{`"int"`, `"long"`, `"double"`} {
			old.register("orders-value", text)
			old.pass(saveEvery)
		}
		old.takeCalls()
		old.createTopic("other", 1)
		old.pass(saveEvery)
		isSchemas := func(call string) bool { return strings.Contains(call, "/schemas/") }
		if puts := old.takeCalls("put"); len(puts) == 0 || slices.ContainsFunc(puts, isSchemas) || len(old.objects("/schemas/")) != 2 {
			t.Errorf("another change wrote %v, and the store has %v", puts, old.objects("/schemas/"))
		}
		old.brokers[0].kill()

		s := newSite(old.T, old.ArchiveDir, 1)
		s.restore(Request{})
		if _, err := s.tryRegister("other-value", `"string"`); err == nil || !strings.Contains(err.Error(), "read-only") {
			t.Errorf("a read-only restore takes a schema: %v", err)
		}
		s.restore(Request{TakeOver: true})
		if known, fresh := s.register("orders-value", `"long"`), s.register("other-value", `"string"`); known != 2 || fresh != 1004 {
			t.Errorf("a restored schema has ID %d, and a new one %d", known, fresh)
		}
		s.pass(saveEvery)

		third := newSite(old.T, old.ArchiveDir, 1)
		third.restore(Request{})
		if id := third.register("other-value", `"string"`); id != 1004 {
			t.Errorf("the successor's schema has ID %d", id)
		}
		s.must(s.any().Tenancy.DeleteNamespace(s.Context(), prod.String()))
		s.pass(4 * janitorEvery)
		if left := s.objects("/schemas/"); len(left) > 0 {
			t.Errorf("a deleted namespace left %v", left)
		}
	})
}

func TestARestoreLosesNoSchemasUnasked(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.register("orders-value", `"int"`)
		old.produce("orders", "a")
		old.offload("orders")
		old.brokers[0].kill()

		s := newSite(old.T, old.ArchiveDir, 1)
		s.createNamespace()
		s.register("mine", `"string"`)
		s.wantRefusal(Request{}, "has schemas")

		s = newSite(old.T, old.ArchiveDir, 1)
		s.must(os.Remove(filepath.Join(old.ArchiveDir, old.objects("/schemas/")[0])))
		if _, err := s.tryRestore(Request{}); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "--allow-gaps") {
			t.Errorf("without the saved schemas: %v", err)
		}
		if restored := s.restore(Request{AllowGaps: true}); !hasWarning(restored, "without the schemas") {
			t.Errorf("restored %+v", restored)
		}
	})
}
