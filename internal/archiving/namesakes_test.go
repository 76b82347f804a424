package archiving

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

var auditCopy = tenancy.Scope{Tenant: "audit", Namespace: "copy"}

func (s *site) deleteNamespace() {
	s.Helper()
	s.must(s.any().Tenancy.DeleteNamespace(s.Context(), s.scope.String()))
}

func TestCleaningUpAnUnfinishedTakeOverSparesTheNext(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a")
		old.offload("orders")
		s := newSite(old.T, old.ArchiveDir, 1)
		ctx, cancel := context.WithTimeout(s.Context(), fenceLease)
		defer cancel()
		if _, err := s.any().service.Restore(ctx, Request{Store: offload.LocalStore, From: prod, To: prod, TakeOver: true}); err == nil {
			t.Fatal("the take-over was not cut off")
		}
		s.deleteNamespace()
		s.pass(saveEvery)
		s.restore(Request{TakeOver: true})
		s.pass(zombieGrace)
		old.produce("orders", "lost")
		if err := old.tryOffload("orders"); err == nil || len(s.objects("/claims/")) != 2 {
			t.Errorf("the former cluster's offload gave %v, with the claims %q", err, s.objects("/claims/"))
		}
	})
}

func TestCleaningUpSparesTheParquetOfTopicsThatAreBack(t *testing.T) {
	inBubble(t, 1, []string{"offload.parquet=on"}, func(old *site) {
		old.produce("orders", "a")
		old.offload("orders")
		s := newSite(old.T, old.ArchiveDir, 1)
		s.restore(Request{TakeOver: true})
		s.brokers[0].kill()
		old.deleteNamespace()
		old.pass(saveEvery)
		old.wantRefusal(Request{TakeOver: true}, "taken over from here")
		old.restore(Request{TakeOver: true, Cluster: old.Identity.ClusterID})
		old.pass(zombieGrace)
		old.wantParquet("orders", "0:a")
	})
}

func TestRestoreLeavesTheNamespaceOfThatNameAlone(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a")
		old.offload("orders")
		s := newSite(old.T, old.ArchiveDir, 1)
		s.createNamespace()
		s.createTopic("own", 1)
		s.scope = auditCopy
		s.wantRefusal(Request{}, "cannot share")
		s.scope = prod
		s.produce("own", "b")
		s.offload("own")
	})
}

func TestTheNameOfARestoredArchiveGivesNoWayIntoIt(t *testing.T) {
	inBubble(t, 1, []string{"offload.parquet=on"}, func(old *site) {
		old.produce("orders", "a")
		old.offload("orders")
		old.brokers[0].kill()
		s := newSite(old.T, old.ArchiveDir, 1)
		s.scope = auditCopy
		s.restore(Request{TakeOver: true})
		s.pass(saveEvery)
		before := s.objects("")

		s.scope = prod
		s.createNamespace("offload.parquet=on")
		s.createTopic("orders", 1)
		s.produce("orders", "stray")
		if err := s.tryOffload("orders"); err == nil || !strings.Contains(err.Error(), "another store") || strings.Contains(err.Error(), "audit") {
			t.Errorf("the namesake's offload gave %v", err)
		}
		s.pass(saveEvery)
		if after := s.objects(""); !slices.Equal(before, after) {
			t.Errorf("the archive had %q, and has %q", before, after)
		}

		s.scope = auditCopy
		s.produce("orders", "b")
		s.offload("orders")
		s.wantParquet("orders", "0:a 1:b")
	})
}

func TestRestoreLeavesOutWhatAnEarlierNamespaceOfTheNameLeft(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "secret")
		old.offload("orders")
		old.setFault(func(call string) error {
			if strings.HasSuffix(call, "/claims/") { // So nothing can be deleted.
				return errInjected
			}
			return nil
		})
		old.pass(fenceLease)
		old.deleteNamespace()
		old.pass(exportEvery)
		_, err := old.any().Tenancy.CreateNamespace(old.Context(), prod.String(), policies([]string{"offload.store=local"}))
		old.must(err)
		old.createTopic("fresh", 1)
		// The new namespace's state is saved, and the cluster dies before it has purged the old one.
		service, n := old.any().service, old.namespace()
		gathered := service.gather(old.Context(), sighting{namespace: n, topics: service.userTopics(n.ID)})
		old.brokers[0].kill()
		s := newSite(old.T, old.ArchiveDir, 1)
		s.must(dirOf(n).Save(s.Context(), s.any().Offload.Bucket(offload.LocalStore), gathered.State))

		restored := s.restore(Request{})
		if len(restored.Topics) != 1 || restored.Topics[0].Name != "fresh" || !hasWarning(restored, "left out topic orders") {
			t.Errorf("restored %+v", restored)
		}
	})
}
