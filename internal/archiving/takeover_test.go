package archiving

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

func TestTakeOverStopsTheFormerCluster(t *testing.T) {
	inBubble(t, 1, []string{"offload.parquet=on"}, func(old *site) {
		old.produce("orders", "a b")
		old.offload("orders")
		s := newSite(old.T, old.ArchiveDir, 1)
		s.scope = tenancy.Scope{Tenant: "acme", Namespace: "renamed"}
		s.restore(Request{TakeOver: true})
		s.produce("orders", "c")
		s.offload("orders")

		old.takeCalls()
		old.produce("orders", "lost")
		if err := old.tryOffload("orders"); err == nil || !strings.Contains(err.Error(), offload.ErrForeign.Error()) {
			t.Errorf("the former cluster's offload gave %v", err)
		}
		old.must(old.any().Tenancy.DeleteNamespace(old.Context(), prod.String()))
		old.pass(2 * saveEvery)
		if writes := old.takeCalls("put", "delete"); len(writes) > 0 {
			t.Errorf("the former cluster did %q", writes)
		}
		s.wantConsumed("orders", "0:a 1:b 2:c")
		s.wantArchived("orders", "0:a 1:b 2:c")
		s.wantParquet("orders", "0:a 1:b 2:c")

		s.must(s.any().Tenancy.DeleteNamespace(s.Context(), s.scope.String()))
		s.pass(saveEvery)
		if left := s.objects(""); len(left) > 0 {
			t.Errorf("the deleted namespace left %q", left)
		}
	})
}

// One namespace is restored again and again, and each try is cut off one call later than the last.
func TestTakeOverCanBeCutOffAnywhere(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a b")
		old.commit("readers", "orders", groups.Offset{Offset: 1})
		old.offload("orders")
		old.brokers[0].kill()
		s := newSite(old.T, old.ArchiveDir, 1)
		for allowed := 0; ; allowed++ {
			ctx, cancel := context.WithCancel(s.Context())
			left := allowed
			s.setFault(func(string) error {
				if left--; left < 0 {
					cancel()
					return errInjected
				}
				return nil
			})
			_, err := s.any().service.Restore(ctx, Request{Store: offload.LocalStore, From: prod, To: prod, TakeOver: true})
			if cancel(); err == nil {
				if allowed < 10 {
					t.Fatalf("it took only %d calls", allowed)
				}
				break
			} else if errors.Is(err, ErrRefused) || allowed > 200 {
				t.Fatalf("after %d calls: %v", allowed, err)
			}
		}
		s.setFault(nil)
		s.produce("orders", "c")
		s.restore(Request{TakeOver: true})
		s.offload("orders")
		s.wantConsumed("orders", "0:a 1:b 2:c")
		s.wantArchived("orders", "0:a 1:b 2:c")
		s.wantCommitted("readers", "orders", groups.Offset{Offset: 1})
	})
}

func TestDeletingAnUnfinishedTakeOverFreesTheFormerCluster(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a")
		old.offload("orders")
		before, s := old.objects(""), newSite(old.T, old.ArchiveDir, 1)
		ctx, cancel := context.WithTimeout(s.Context(), fenceLease)
		defer cancel()
		if _, err := s.any().service.Restore(ctx, Request{Store: offload.LocalStore, From: prod, To: prod, TakeOver: true}); err == nil || len(s.objects("/claims/")) != 1 {
			t.Fatalf("got %v, with the claims %q", err, s.objects("/claims/"))
		}
		s.must(s.any().Tenancy.DeleteNamespace(s.Context(), prod.String()))
		s.pass(saveEvery)
		if after := old.objects(""); !slices.Equal(before, after) {
			t.Errorf("the archive had %q, and has %q", before, after)
		}
		old.produce("orders", "b")
		old.offload("orders")
	})
}

func TestRetentionWaitsToBeAskedAfterTakeOver(t *testing.T) {
	for apply, want := range map[bool]string{false: "0:a", true: ""} {
		inBubble(t, 1, []string{"retention.time=15s"}, func(old *site) {
			old.produce("orders", "a")
			old.offload("orders")
			old.brokers[0].kill()
			old.pass(time.Minute)
			s := newSite(old.T, old.ArchiveDir, 1)
			if !apply {
				s.restore(Request{})
				s.set("retention.max-time=20s")
				s.wantRefusal(Request{TakeOver: true}, "retention.max-time")
				s.set("retention.max-time=unlimited")
			}
			if restored := s.restore(Request{TakeOver: true, ApplyRetention: apply}); hasWarning(restored, "retention.ms=-1") == apply {
				t.Errorf("with apply=%v it says %q", apply, restored.Warnings)
			}
			s.pass(saveEvery)
			s.wantConsumed("orders", want)
		})
	}
}

func TestKeptObjectsSurviveTakeOver(t *testing.T) {
	inBubble(t, 1, []string{"retention.time=10s", "offload.keep=1h", "offload.parquet=on"}, func(old *site) {
		old.produce("orders", "a")
		old.offload("orders")
		old.pass(2 * saveEvery)
		old.set("retention.time=1h")
		old.produce("orders", "b")
		old.offload("orders")
		old.brokers[0].kill()

		s := newSite(old.T, old.ArchiveDir, 1)
		s.restore(Request{TakeOver: true})
		s.offload("orders")
		s.wantConsumed("orders", "1:b")
		s.wantArchived("orders", "0:a 1:b")
		s.wantParquet("orders", "0:a 1:b")
		s.set("offload.keep=0")
		s.pass(saveEvery)
		s.offload("orders")
		s.wantArchived("orders", "1:b")
		s.wantParquet("orders", "1:b")
	})
}
