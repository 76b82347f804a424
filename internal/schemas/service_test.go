package schemas

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

func TestIDsAreUniqueAcrossBrokersAndAFailover(t *testing.T) {
	inWorld(t, 3, func(w *world) {
		if len(w.brokers[0].view(w.prod).Subjects("", Live)) != 0 || w.hasLog(w.prod) {
			w.Fatal("a read found subjects, or made the log")
		}
		var mu sync.Mutex
		byID := map[int32]string{}
		register := func(round string, brokers []*broker, meanwhile func()) {
			var group sync.WaitGroup
			for i := range 12 {
				for j, b := range brokers { // Each schema goes to every broker at once.
					group.Go(func() {
						field := fmt.Sprint(round, i)
						r, _, err := b.Register(w.Context(), w.prod, fmt.Sprint("subject-", i%3), recordOf(field))
						if err != nil {
							w.Error(err)
							return
						}
						v, err := brokers[(j+1)%len(brokers)].Read(w.Context(), w.prod)
						mu.Lock()
						defer mu.Unlock()
						if err != nil || v.byID[r.ID] == nil || byID[r.ID] != "" && byID[r.ID] != field {
							w.Errorf("ID %d went to %s and %q, or the next broker lacks it: %v", r.ID, field, byID[r.ID], err)
						}
						byID[r.ID] = field
					})
				}
			}
			meanwhile()
			group.Wait()
		}
		register("a", w.brokers, func() {})

		owner, others := w.sides()
		var appends atomic.Int32
		third := make(chan struct{})
		w.onCall.Store(new(func(method string, call func() error) error {
			if method == methodAppend && appends.Add(1) == 3 {
				close(third)
			}
			return call()
		}))
		register("b", others, func() {
			<-third
			owner.kill()
		})
		v := others[0].view(w.prod)
		if len(byID) != 24 || len(v.byID) != 24 || len(v.Uses("", Live, false)) != 24 || v.MaxID() != 24 {
			w.Errorf("24 schemas got %d IDs up to %d, and %d versions", len(byID), v.MaxID(), len(v.Uses("", Live, false)))
		}
	})
}

func TestAChangeWhoseReplyIsLostIsMadeOnce(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.brokers[0].add(w.prod, "orders", recordOf("a"))
		_, others := w.sides()
		w.onCall.Store(new(func(method string, call func() error) error {
			if err := call(); err != nil || method != methodAppend {
				return err
			}
			return errors.New("the reply was lost")
		}))
		if r, made, err := others[0].Register(w.Context(), w.prod, "orders", recordOf("b")); err != nil || !made || r.ID != 2 || r.Version != 2 {
			w.Errorf("registered %+v, %v, %v", r, made, err)
		}
		if number, err := others[0].DeleteVersion(w.Context(), w.prod, "orders", Latest, false); err != nil || number != 2 {
			w.Errorf("deleted version %d, %v", number, err)
		}
		if uses := others[0].view(w.prod).Uses("", Live, false); fmt.Sprint(uses) != "[{orders 1}]" {
			w.Errorf("left %v", uses)
		}
	})
}

func TestACopyEqualsAReplayOfTheLog(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		writer, reader := w.brokers[0], w.brokers[1]
		writer.add(w.prod, "old", recordOf("a"))
		writer.add(w.prod, "orders", recordOf("b"))
		reader.view(w.prod)
		writer.purge(w.prod, "old")
		writer.add(w.prod, "baskets", referring("orders", Latest))
		w.must(writer.SetConfig(w.Context(), w.prod, "orders", Config{Compatibility: new("FULL")}))
		followed := reader.view(w.prod)

		for _, b := range w.brokers {
			b.replicaOf(w.prod.ID).usedAt.Add(-int64(idleAfter))
		}
		time.Sleep(sweepEvery)
		synctest.Wait()
		if _, held := writer.replicas.Load(w.prod.ID); held || writer.heldBytes.Load() != 0 || writer.parsed.EstimatedSize() != 0 {
			w.Error("an idle registry is still in memory")
		}
		replayed := reader.view(w.prod)
		if replayed.table == followed.table || describe(replayed.snapshot()) != describe(followed.snapshot()) || replayed.bytes != followed.bytes {
			w.Errorf("followed %s, and replayed %s", describe(followed.snapshot()), describe(replayed.snapshot()))
		}
		if r := writer.add(w.prod, "old", recordOf("a")); r.ID != 4 || r.Version != 1 {
			w.Errorf("a schema that was deleted for good came back as %+v", r)
		}
	})
}

type fullStorage struct {
	full           atomic.Bool
	spare, charged atomic.Int64
}

func (s *fullStorage) Charge(_ tenancy.NamespaceID, bytes int) (int64, error) {
	if s.charged.Add(int64(bytes)); s.full.Load() {
		return s.spare.Load(), errors.New("quota.storage is met")
	}
	return 0, nil
}

func TestAFullOrPassiveNamespaceStillAnswers(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		b, storage := w.brokers[0], &fullStorage{}
		b.SetStorage(storage)
		b.add(w.prod, "orders", recordOf("a"))
		b.add(w.prod, "old", recordOf("b"))
		if charged := storage.charged.Load(); charged < int64(b.view(w.prod).bytes) {
			w.Errorf("only %d bytes were charged", charged)
		}
		storage.full.Store(true)
		_, _, err := b.Register(w.Context(), w.prod, "orders", recordOf("c"))
		w.wantCode(err, CodeNotPermitted, "quota.storage is met")
		b.add(w.prod, "orders", recordOf("a"))
		b.purge(w.prod, "old")
		storage.spare.Store(64 << 10)
		b.add(w.prod, "small", recordOf("d"))

		storage.full.Store(false)
		b.SetGate(func(*tenancy.Namespace) error { return errors.New("this is a passive copy") })
		_, _, err = b.Register(w.Context(), w.prod, "orders", recordOf("c"))
		w.wantCode(err, CodeNotPermitted, "passive copy")
		_, err = b.DeleteSubject(w.Context(), w.prod, "orders", false)
		w.wantCode(err, CodeNotPermitted, "passive copy")
		w.wantCode(b.SetMode(w.Context(), w.prod, "", modeImport, true), CodeNotPermitted, "passive copy")
		b.add(w.prod, "orders", recordOf("a"))
		w.must(b.Mirror(w.Context(), w.prod.ID, &state.Schemas{}))
		if len(b.view(w.prod).byID) != 0 {
			w.Error("the gate stopped a mirror")
		}
	})
}

func TestAPausedNamespaceTakesOnlyDeletions(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		b := w.brokers[0]
		b.add(w.prod, "orders", recordOf("a"))
		b.add(w.prod, "old", recordOf("b"))
		pause := func(value string) {
			w.must(b.Tenancy.SetPolicies(w.Context(), tenancy.Scope{Tenant: "acme"}, tenancy.Change{Set: map[string]string{"writes.paused": value}}))
			w.cluster.Sync()
		}
		pause("on")
		_, _, err := b.Register(w.Context(), w.prod, "orders", recordOf("c"))
		w.wantCode(err, CodeNotPermitted, "writes.paused")
		w.wantCode(b.SetMode(w.Context(), w.prod, "", modeImport, true), CodeNotPermitted, "writes.paused")
		b.add(w.prod, "orders", recordOf("a"))
		b.purge(w.prod, "old")
		pause("off")
		b.add(w.prod, "orders", recordOf("c"))
	})
}

func TestCachesKeepToASmallBudget(t *testing.T) {
	s := New(Options{MemoryBytes: 4 << 20})
	defer s.Close()
	if s.cacheBytes != 2<<20 || s.parsed.GetMaximum() != 2<<20 {
		t.Errorf("copies get %d bytes, and parsed schemas %d", s.cacheBytes, s.parsed.GetMaximum())
	}
}

func TestLimits(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		b := w.brokers[0]
		_, _, err := b.Register(w.Context(), w.prod, "large", Proposal{Text: strings.Repeat("x", schema.MaxBytes+1)})
		w.wantCode(err, CodeTooLarge, "move parts")
		_, _, err = b.Register(w.Context(), w.prod, "many", Proposal{Text: `"long"`, References: make([]schema.Reference, schema.MaxReferences+1)})
		w.wantCode(err, CodeInvalidSchema, "101 references")
		if w.hasLog(w.prod) {
			w.Error("a refusal made the log")
		}

		id := b.add(w.prod, "orders", recordOf("a")).ID
		snapshot := b.view(w.prod).snapshot()
		for number := range int32(maxVersions - 1) {
			snapshot.Versions = append(snapshot.Versions, state.SchemaVersion{Subject: "orders", Version: number + 2, ID: id})
		}
		w.must(b.Mirror(w.Context(), w.prod.ID, snapshot))
		_, _, err = b.Register(w.Context(), w.prod, "orders", recordOf("b"))
		w.wantCode(err, CodeNotPermitted, "1000 versions")

		brimming := *b.view(w.prod).table
		brimming.bytes = maxRegistryBytes - 10
		e := &edit{View: &View{&brimming, b.Service, w.prod}}
		e.set("", settingMode, modeReadOnly)
		_, _, err = e.batches(adding)
		w.wantCode(err, CodeNotPermitted, "16 MiB")
		_, _, err = e.batches(removing)
		w.must(err)
	})
}

func TestABusyTenantLeavesRoomForAnother(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		b, sibling, other := w.brokers[0], w.namespace("acme/test"), w.namespace("globex/prod")
		var group sync.WaitGroup
		release := make(chan struct{})
		for i := range maxRequests {
			n := []*tenancy.Namespace{w.prod, sibling}[i%2]
			leave, err := b.Enter(w.Context(), n)
			w.must(err)
			group.Go(func() {
				defer leave()
				if err := b.work(context.Background(), n, func() { <-release }); err != nil {
					w.Error(err)
				}
			})
		}
		synctest.Wait()
		_, err := b.Enter(w.Context(), w.prod)
		w.wantCode(err, CodeTimeout, "16 registry requests")
		leave, err := b.Enter(w.Context(), other)
		w.must(err)
		b.add(other, "orders", recordOf("a"))
		leave()
		close(release)
		if group.Wait(); len(b.requests.lines)+len(b.working.tenants.lines) != 0 {
			w.Error("turns outlive their users")
		}

		// The largest copy gives way, and comes back when it is used.
		b.add(w.prod, "orders", recordOf("a", "b", "c"))
		b.cacheBytes = b.view(w.prod).memoryBytes() + b.view(other).memoryBytes()
		b.add(sibling, "orders", recordOf())
		b.view(sibling)
		_, large := b.replicas.Load(w.prod.ID)
		_, small := b.replicas.Load(other.ID)
		if large || !small || b.heldBytes.Load() > b.cacheBytes || len(b.view(w.prod).byID) != 1 {
			w.Errorf("holding %d bytes of %d, the large copy: %v, and the small one: %v", b.heldBytes.Load(), b.cacheBytes, large, small)
		}
	})
}
