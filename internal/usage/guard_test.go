package usage

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

func TestHeldNamespaceRecoversWhenRecordsGo(t *testing.T) {
	for name, free := range map[string]func(*rig, []cluster.PartitionID){
		"topic deleted": func(r *rig, old []cluster.PartitionID) {
			r.check(r.brokers[1].Cluster.DeleteTopic(r.t.Context(), old[0].Topic))
		},
		"retention by size": func(r *rig, _ []cluster.PartitionID) { r.set("retention.size=100KiB") },
		"quota raised":      func(r *rig, _ []cluster.PartitionID) { r.set("quota.hot-storage=4MiB") },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, 1, "quota.hot-storage=2MiB", func(r *rig) {
				old := r.topic("old", 3, nil)
				r.fill(ErrHeld, "quota.hot-storage", old...)
				if u := r.usage(); u.State != StateHeld || u.HotBytes != r.onDisk() || u.Quotas[hot].Limit != testQuota {
					r.t.Errorf("with %d bytes on each bookie: %+v", r.onDisk(), u)
				}
				free(r, old)
				r.wantWrites(testQuota/4, r.topic("new", 1, nil)...)
			})
		})
	}
}

func TestRejectIsFinalButNotForARetryOfAWrittenBatch(t *testing.T) {
	withRig(t, 1, "quota.storage=2MiB quota.storage-action=reject", func(r *rig) {
		id := r.topic("orders", 1, nil)[0]
		sequence := func(n int32) recordbatch.Batch { return r.batch(10, &recordbatch.Producer{ID: 7, Sequence: n}) }
		_, err := r.send(id, sequence(0))
		r.check(err)
		r.fill(ErrRejected, "quota.storage", id)
		if appended, err := r.send(id, sequence(0)); err != nil || appended.BaseOffset != 0 {
			r.t.Errorf("the retry got %+v, %v", appended, err)
		}
		_, err = r.send(id, sequence(1))
		r.wantRefusal(err, ErrRejected, "acme/prod")
	})
}

func TestAFullTenantIsRejectedOnlyIfAllItsNamespacesAre(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		acme := tenancy.Scope{Tenant: "acme"}
		want := func(state State, kind error) {
			r.t.Helper()
			report, err := r.brokers[1].guard.Report(r.t.Context(), Query{Scope: acme})
			r.check(err)
			if u := report.Tenants[0]; u.State != state || !strings.HasPrefix(u.Reason, kind.Error()+": tenant acme has reached its quota.storage") {
				r.t.Errorf("the tenant is %s (%s), want %s", u.State, u.Reason, state)
			}
		}
		r.setOn(acme, "quota.storage=2MiB quota.storage-action=reject")
		r.fill(ErrRejected, "quota.storage", r.topic("orders", 1, nil)[0])
		want(StateRejected, ErrRejected)

		_, err := r.brokers[1].Tenancy.CreateNamespace(r.t.Context(), "acme/logs", nil)
		r.check(err)
		want(StateRejected, ErrRejected)
		r.setOn(tenancy.Scope{Tenant: "acme", Namespace: "logs"}, "quota.storage-action=hold")
		want(StateHeld, ErrHeld)
	})
}

func TestPauseHoldsAtOnceAndIsCounted(t *testing.T) {
	withRig(t, 1, "", func(r *rig) {
		id := r.topic("orders", 1, nil)[0]
		r.wantWrites(1, id)
		r.set("writes.paused=on")
		_, err := r.send(id, r.batch(10, nil))
		r.wantRefusal(err, ErrPaused, "writes.paused")
		if u := r.usage(); u.State != StatePaused {
			r.t.Errorf("the state is %s", u.State)
		}
		families, err := r.brokers[1].metrics.Gather()
		r.check(err)
		for _, want := range []string{"terrace_usage_refused_batches_total", "writes.paused", "terrace_usage_quota_limit", "quota.hot-storage"} {
			if !strings.Contains(fmt.Sprint(families), want) {
				r.t.Errorf("the metrics lack %s", want)
			}
		}
		r.set("writes.paused=off")
		r.wantWrites(1, id)
	})
}

func TestAdmitAllocatesNothing(t *testing.T) {
	withRig(t, 1, "quota.storage=1TiB", func(r *rig) {
		b, p := r.owner(r.topic("orders", 1, nil)[0])
		time.Sleep(2 * surveyEvery)
		namespace := p.Settings().Namespace
		if allocations := testing.AllocsPerRun(1000, func() {
			if _, err := b.guard.Admit(namespace, 100); err != nil {
				r.t.Error(err)
			}
		}); allocations != 0 {
			r.t.Errorf("%v allocations a batch", allocations)
		}
	})
}

func TestOffloadMakesRoomWhateverTheThresholds(t *testing.T) {
	withRig(t, 1, "offload.store=local offload.after-age=30d", func(r *rig) {
		partitions := r.topic("orders", 2, nil)
		r.wantWrites(testQuota*3/2, partitions...) // All in open ledgers.
		r.set("quota.hot-storage=2MiB")
		r.wantWrites(testQuota, partitions...)
		time.Sleep(2 * surveyEvery)
		if u := r.usage(); r.onDisk() > testQuota*105/100 || u.StoredBytes < testQuota*5/2 || r.offsets(partitions[0]).Start != 0 {
			r.t.Errorf("with %d bytes on each bookie: %+v", r.onDisk(), u)
		}
	})
}

func TestEvictDropsTheOldestButNoCompactedRecord(t *testing.T) {
	for quota, brokers := range map[string]int{"quota.hot-storage": 1, "quota.storage": 2} {
		t.Run(quota, func(t *testing.T) {
			withRig(t, brokers, quota+"=2MiB quota.storage-action=evict", func(r *rig) {
				table, old, recent := r.topic("table", 1, map[string]string{"cleanup.policy": "compact"}), r.topic("old", 1, nil), r.topic("recent", 2, nil)
				r.wantWrites(testQuota/8, table...)
				r.wantWrites(testQuota*3/4, old...)
				time.Sleep(4 * time.Second)
				if start := r.offsets(old[0]).Start; start != 0 {
					r.t.Fatalf("%d records were evicted below the quota", start)
				}
				for range 4 {
					if r.wantWrites(testQuota/4, recent...); r.onDisk() > testQuota*105/100 {
						r.t.Fatalf("the bookies hold %d bytes", r.onDisk())
					}
				}
				time.Sleep(4 * time.Second)
				if held := r.onDisk(); held < testQuota*2/5 || r.offsets(old[0]).Start == 0 || r.offsets(table[0]).Start != 0 {
					r.t.Errorf("%d bytes are left, with %+v of the old topic and %+v of the table", held, r.offsets(old[0]), r.offsets(table[0]))
				}
				_, refusal := r.flood(2*testQuota, table...)
				if r.wantRefusal(refusal, ErrHeld, quota); r.offsets(table[0]).Start != 0 {
					r.t.Error("the compacted topic lost records")
				}
			})
		})
	}
}

func TestEvictingForTheHotQuotaCountsFraming(t *testing.T) {
	withRig(t, 1, "quota.hot-storage=256KiB quota.storage-action=evict", func(r *rig) {
		id := r.topic("small", 1, nil)[0]
		r.eventually("records are evicted", func() bool {
			for range 100 {
				if _, err := r.send(id, r.batch(100, nil)); err != nil {
					break
				}
			}
			return r.offsets(id).Start > 0
		})
	})
}

func TestBacklogIsWhatTheSlowestGroupHasLeft(t *testing.T) {
	withRig(t, 2, "quota.backlog=2MiB", func(r *rig) {
		id := r.topic("orders", 1, nil)[0]
		r.wantWrites(testQuota*5/4, r.topic("unread", 1, nil)...)
		for _, group := range []string{"fast", "slow"} {
			r.check(r.commit(group, id, groups.Offset{}))
		}
		r.fill(ErrHeld, "quota.backlog", id)
		end := r.offsets(id).End
		r.check(r.commit("fast", id, groups.Offset{Offset: end}))
		_, refusal := r.flood(1, id)
		r.wantRefusal(refusal, ErrHeld, "quota.backlog")
		r.wantRefusal(refusal, ErrHeld, "replication")

		r.check(r.commit("slow", id, groups.Offset{Offset: end - 32}))
		r.eventually("32 records are left", func() bool { return (r.usage().BacklogBytes+recordBytes/4)/recordBytes == 32 })
		time.Sleep(10 * time.Second)
		r.wantWrites(8*recordBytes, id)
		r.set("quota.backlog-ttl=6s")
		time.Sleep(2 * surveyEvery)
		if records := (r.usage().BacklogBytes + recordBytes/4) / recordBytes; records < 8 || records > 9 {
			r.t.Errorf("%d records count, and 8 are younger than the time to live", records)
		}
		r.eventually("the rest are too old", func() bool { return r.usage().BacklogBytes == 0 })
	})
}

func TestEvictingABacklogMovesGroupsAndKeepsRecords(t *testing.T) {
	withRig(t, 2, "quota.backlog=2MiB quota.backlog-action=evict", func(r *rig) {
		id, table := r.topic("orders", 1, nil)[0], r.topic("table", 1, map[string]string{"cleanup.policy": "compact"})[0]
		r.check(r.commit("stuck", id, groups.Offset{}))
		r.check(r.commit("stuck", table, groups.Offset{}))
		r.wantWrites(testQuota/8, table)
		r.wantWrites(2*testQuota, id)
		time.Sleep(3 * time.Second)
		offsets := r.offsets(id)
		if left := (offsets.End - r.committed("stuck", id)) * recordBytes; left < testQuota/4 || left > testQuota || offsets.Start != 0 || r.committed("stuck", table) != 0 {
			r.t.Errorf("the group has %d bytes of %+v left, and is at %d of the compacted topic", left, offsets, r.committed("stuck", table))
		}
		r.check(r.commit("stuck", id, groups.Offset{Offset: 1})) // As a consumer that is still running would.
		time.Sleep(3 * time.Second)
		if u := r.usage(); u.BacklogBytes > testQuota || r.committed("stuck", id) != 1 {
			r.t.Errorf("skipped records count again: %+v", u)
		}
	})
}

func TestAFullNamespaceCommitsWithoutFillingTheDisks(t *testing.T) {
	withRig(t, 1, "quota.hot-storage=2MiB", func(r *rig) {
		id := r.topic("orders", 1, nil)[0]
		r.fill(ErrHeld, "quota.hot-storage", id)
		bulky, full := groups.Offset{Metadata: strings.Repeat("x", groups.MaxOffsetMetadataChars)}, r.onDisk()
		for bulky.Offset < 600 {
			switch err := r.commit("reader", id, bulky); {
			case err == nil:
				bulky.Offset++
			case errors.Is(err, groups.ErrNotAvailable):
				time.Sleep(100 * time.Millisecond)
			default:
				r.t.Fatal(err)
			}
			if grown := r.onDisk() - full; grown > 12*minSpareBytes { // What awaits compaction, and as much that awaits deletion.
				r.t.Fatalf("%d commits have taken %d bytes", bulky.Offset, grown)
			}
		}
		var err error
		for i := 0; i < 200 && !errors.Is(err, groups.ErrOffsetsFull); i++ {
			err = r.commit(fmt.Sprint("another-", i), id, bulky)
			time.Sleep(10 * time.Millisecond)
		}
		r.wantRefusal(err, groups.ErrOffsetsFull, "quota.hot-storage")
		r.eventually("the first group can commit", func() bool { return r.commit("reader", id, bulky) == nil })
	})
}

func TestAFullNamespaceStaysFullThroughFaults(t *testing.T) {
	for _, quota := range []string{"quota.hot-storage", "quota.storage"} {
		t.Run(quota, func(t *testing.T) {
			withRig(t, 2, quota+"=2MiB", func(r *rig) {
				partitions := r.topic("orders", 4, nil)
				r.fill(ErrHeld, quota, partitions...)
				staysFull := func(fault string) {
					r.t.Helper()
					for range 20 {
						for node, b := range r.brokers {
							namespace, _ := b.Tenancy.Namespace(r.id)
							if _, err := b.guard.Admit(namespace, 1); !errors.Is(err, ErrHeld) {
								r.t.Fatalf("%s: broker %d answers %v", fault, node, err)
							}
						}
						time.Sleep(200 * time.Millisecond)
					}
					if u := r.usage(); min(u.HotBytes, u.StoredBytes) < testQuota*99/100 || max(u.HotBytes, u.StoredBytes) > testQuota*105/100 {
						r.t.Errorf("%s: %+v", fault, u)
					}
				}
				r.kill(2)
				staysFull("a broker dies")
				r.Bookies[0].SetDown(true)
				staysFull("a bookie is down")
				r.start(3)
				staysFull("a broker starts")
				r.Store.SetAvailable(false)
				staysFull("etcd is away")
				r.Store.SetAvailable(true)
			})
		})
	}
}

func TestHotUsageIsBeforeReplicationWhateverItWas(t *testing.T) {
	withRig(t, 1, "quota.hot-storage=2MiB", func(r *rig) {
		r.wantWrites(testQuota/4, r.topic("three", 1, nil)...)
		r.set("ledger.replicas=1")
		r.wantWrites(testQuota/4, r.topic("one", 3, nil)...)
		time.Sleep(2 * surveyEvery)
		if u := r.usage(); u.HotBytes < testQuota/2 || u.HotBytes > testQuota/2*103/100 {
			r.t.Errorf("%d bytes were written: %+v", testQuota/2, u)
		}
		report, err := r.brokers[1].guard.Report(r.t.Context(), Query{Scope: tenancy.Scope{}, Bookie: r.Bookies[0].ID().String()})
		r.check(err)
		if len(report.Disks) != 1 || len(report.Disks[0].Holders) != 1 || report.Disks[0].Holders[0].Name != "acme/prod" || report.Namespaces[0].Name != "acme/prod" {
			r.t.Errorf("the report on a bookie is %+v", report)
		}
	})
}

func TestATenantsQuotaEvictsOnlyFromNamespacesThatEvict(t *testing.T) {
	withRig(t, 1, "quota.storage-action=evict", func(r *rig) {
		partitionIn := func(name string, change map[string]string) cluster.PartitionID {
			namespace, err := r.brokers[1].Tenancy.CreateNamespace(r.t.Context(), name, nil)
			r.check(err)
			r.check(r.brokers[1].Tenancy.SetPolicies(r.t.Context(), tenancy.Scope{Tenant: "acme", Namespace: namespace.Name}, tenancy.Change{Set: change}))
			defer func(own tenancy.NamespaceID) { r.id = own }(r.id)
			r.id = namespace.ID
			return r.topic("orders", 1, nil)[0]
		}
		kept := partitionIn("acme/payments", map[string]string{"quota.storage-action": "hold"})
		old, recent := partitionIn("acme/logs", map[string]string{"quota.storage-action": "evict"}), r.topic("recent", 1, nil)[0]
		r.setOn(tenancy.Scope{Tenant: "acme"}, "quota.storage=2MiB")
		r.wantWrites(testQuota/4, kept)
		r.wantWrites(testQuota/4, old)
		r.wantWrites(testQuota, recent)
		if r.offsets(kept).Start != 0 || r.offsets(old).Start == 0 {
			r.t.Errorf("the namespace that holds has %+v, and the idle one that evicts %+v", r.offsets(kept), r.offsets(old))
		}
	})
}

func TestSnapshotsTakeNoMoreThanTheRecords(t *testing.T) {
	withRig(t, 1, "ledger.max-size=64KiB", func(r *rig) {
		id := r.topic("orders", 1, nil)[0]
		_, p := r.owner(id)
		const producers = 4000
		for producer := range int64(producers) {
			p.Append(r.batch(0, &recordbatch.Producer{ID: producer}), bookie.ClassNormal, unheard{})
		}
		// While a transaction is open, each ledger begins with the state of every producer.
		guard, _, err := p.TxnGuard(r.t.Context(), producers, 0)
		r.check(err)
		_, err = partition.Wait(r.t.Context(), func(done partition.AppendObserver) {
			p.AppendTxn(recordbatch.Build([]recordbatch.Record{{Timestamp: time.Now().UnixMilli()}},
				recordbatch.BuildOptions{Producer: &recordbatch.Producer{ID: producers}, Transactional: true}), bookie.ClassNormal, guard, done)
		})
		r.check(err)
		time.Sleep(10 * time.Second)
		before := r.onDisk()
		r.wantWrites(testQuota, id)
		time.Sleep(10 * time.Second)
		if grown := r.onDisk() - before; grown > testQuota*9/4 {
			r.t.Errorf("%d bytes of records have taken %d", testQuota, grown)
		}
	})
}

type unheard struct{}

func (unheard) Appended(partition.Appended, error) {}

func TestANodeThatIsNoBrokerAsksOne(t *testing.T) {
	withRig(t, 2, "", func(r *rig) {
		r.wantWrites(testQuota/8, r.topic("orders", 1, nil)...)
		time.Sleep(2 * surveyEvery)
		want, remote := r.usage(), Remote{Cluster: r.brokers[2].Cluster, Caller: r.brokers[2].Node.Caller}
		report, err := remote.Report(r.t.Context(), Query{Scope: tenancy.Scope{Tenant: "acme"}})
		r.check(err)
		if len(report.Namespaces) != 1 || report.Namespaces[0].HotBytes != want.HotBytes || len(report.Tenants) != 1 || len(report.Disks) != 0 {
			r.t.Errorf("got %+v, want the tenant of %+v alone", report, want)
		}
	})
}
