package tenancy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/docstest"
	"github.com/terrace/terrace/internal/meta/metatest"
)

func TestDefaultPolicy(t *testing.T) {
	quotas := Quotas{
		HotBytes: Auto, StoredBytes: Unlimited, BacklogBytes: Unlimited,
		ProduceBytes: Unlimited, ProduceRecords: Unlimited, FetchBytes: Unlimited, FetchRecords: Unlimited, Requests: Unlimited,
		Partitions: 100_000, Connections: 20_000, Groups: 50_000, MetadataBytes: 256 << 20,
	}
	want := Policy{
		LedgerMaxBytes: 256 << 20, LedgerMaxAge: 4 * time.Hour,
		RetentionTime: 7 * day, RetentionBytes: Unlimited, RetentionMaxTime: Unlimited,
		AutoCreateTopics: true, DefaultPartitions: 1,
		Quotas: quotas, TenantQuotas: quotas, TopicProducers: Unlimited, TopicConsumers: Unlimited, BacklogTTL: Unlimited,
		OffloadAfterBytes: Unlimited, OffloadDeletionLag: 4 * time.Hour, OffloadBytesPerSecond: 256 << 20,
		bytesFloor: 64 << 10, ageFloor: time.Second, topicBytesFloor: 8 << 20, topicAgeFloor: 10 * time.Minute,
		Geo: Geo{BytesPerSecond: Unlimited},
	}
	if got := lookup(t, openOn(t, metatest.NewStore()), "public/default").Policy; got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestEveryKeyReachesItsField(t *testing.T) {
	r := openAcme(t)
	set(t, r, acme, `quota.hot-storage=1 quota.storage=2 quota.backlog=3 quota.produce-bytes=4 quota.produce-records=5
		quota.fetch-bytes=6 quota.fetch-records=7 quota.requests=8 quota.partitions=70 quota.connections=10 quota.groups=11 quota.metadata=12`)
	tenant := Quotas{1, 2, 3, 4, 5, 6, 7, 8, 70, 10, 11, 12}
	own := tenant
	own.Partitions = 50
	set(t, r, acmeProd, `ledger.replicas=5 ledger.ack-quorum=3 ledger.max-size=1MiB ledger.max-age=5s
		ledger.size-floor=128KiB ledger.age-floor=2s ledger.topic-size-floor=2MiB ledger.topic-age-floor=1m
		retention.time=1d retention.size=1GB retention.max-time=30d topics.auto-create=false topics.partitions=6
		producers.require-idempotence=on quota.partitions=50
		offload.store=cold offload.after-age=1h offload.after-size=2GB offload.deletion-lag=0
		offload.keep=2d offload.parquet=on offload.rate=1MiB offload.storage-class=standard_ia
		quota.topic-producers=13 quota.topic-consumers=14 quota.backlog-ttl=1m quota.storage-action=Evict quota.backlog-action=reject
		writes.paused=on placement.brokers=Gold placement.bookies=gold,shared
		schemas.validate=ID geo.allowed-clusters=us,EU,asia geo.clusters=us,eu geo.mode=Active-Active geo.primary=us geo.rate=1MiB geo.origin-header=on`)
	want := Policy{
		LedgerReplicas: 5, LedgerAckQuorum: 3, LedgerMaxBytes: 1 << 20, LedgerMaxAge: 5 * time.Second,
		RetentionTime: day, RetentionBytes: 1e9, RetentionMaxTime: 30 * day,
		DefaultPartitions: 6, RequireIdempotence: true,
		OffloadKeep: 2 * day, OffloadParquet: true, OffloadBytesPerSecond: 1 << 20, OffloadStorageClass: "STANDARD_IA",
		Quotas: own, TenantQuotas: tenant, TopicProducers: 13, TopicConsumers: 14, BacklogTTL: time.Minute,
		StorageAction: Evict, BacklogAction: Reject, Paused: true,
		Brokers: Placement{Pool: "gold"}, Bookies: Placement{Pool: "gold", HasFallback: true},
		OffloadStore: "cold", OffloadAfterAge: time.Hour, OffloadAfterBytes: 2e9,
		bytesFloor: 128 << 10, ageFloor: 2 * time.Second, topicBytesFloor: 2 << 20, topicAgeFloor: time.Minute,
		Validate: ValidateID,
		Geo:      Geo{Clusters: "eu,us", AllowedClusters: "asia,eu,us", Mode: ActiveActive, Primary: "us", BytesPerSecond: 1 << 20, OriginHeader: true},
	}
	if got := lookup(t, r, "acme/prod").Policy; got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestAPauseAndAQuotaBindAllBelowThem(t *testing.T) {
	r := openAcme(t)
	set(t, r, acmeProd, "writes.paused=off quota.storage=9GiB quota.hot-storage=1TiB")
	set(t, r, Scope{}, "writes.paused=on quota.storage=5GiB")
	wantSetting(t, r, acmeProd, keyPaused, "on", SourceCluster)
	wantSetting(t, r, acmeProd, "quota.storage", "5GiB", SourceTenant)
	if p := lookup(t, r, "acme/prod").Policy; p.TenantQuotas.StoredBytes != 5<<30 || p.TenantQuotas.HotBytes != Auto || p.Quotas.HotBytes != 1<<40 {
		t.Errorf("got %+v in %+v", p.Quotas, p.TenantQuotas)
	}
}

func TestNearestLevelWinsUntilUnset(t *testing.T) {
	r := openAcme(t)
	set(t, r, Scope{}, "retention.time=30d")
	set(t, r, acme, "retention.time=36h")
	set(t, r, acmeProd, "retention.time=60m")
	wantSetting(t, r, acmeProd, keyRetentionTime, "1h", SourceNamespace)
	wantSetting(t, r, Scope{"acme", "test"}, keyRetentionTime, "36h", SourceTenant)
	wantSetting(t, r, Scope{"public", "default"}, keyRetentionTime, "30d", SourceCluster)

	unset := Change{Unset: []string{keyRetentionTime}}
	must(t, r.SetPolicies(t.Context(), acmeProd, unset))
	wantSetting(t, r, acmeProd, keyRetentionTime, "36h", SourceTenant)
	must(t, r.SetPolicies(t.Context(), acme, unset))
	wantSetting(t, r, acmeProd, keyRetentionTime, "30d", SourceCluster)
	must(t, r.SetPolicies(t.Context(), Scope{}, unset))
	wantSetting(t, r, acmeProd, keyRetentionTime, "7d", SourceDefault)

	set(t, r, acme, "offload.store=cold")
	set(t, r, acmeProd, "offload.store=none")
	if prod, test := lookup(t, r, "acme/prod"), lookup(t, r, "acme/test"); prod.Policy.OffloadStore != "" || test.Policy.OffloadStore != "cold" {
		t.Errorf("stores are %q and %q, want none and cold", prod.Policy.OffloadStore, test.Policy.OffloadStore)
	}
}

func TestBadChangesAreRefusedWhole(t *testing.T) {
	r := openAcme(t)
	set(t, r, acme, "retention.max-time=30d quota.partitions=10 ledger.age-floor=1m offload.allowed-stores=cold")
	before := r.Version()
	for policies, want := range map[string]string{
		"retension.time=1d":                            "did you mean retention.time?",
		"cleanup.policy=compact":                       "did you mean topic.cleanup.policy?",
		"ledger.max_size=1MiB":                         "did you mean ledger.max-size?",
		"zzz=1":                                        `"zzz" is not a policy:`,
		"topic.retention.ms=5":                         "is the policy retention.time",
		"retention.time=7":                             "with its unit",
		"retention.time=0":                             "or unlimited",
		"retention.time=":                              "unset it",
		"retention.time=31d":                           "retention.max-time is 30d",
		"retention.max-time=unlimited":                 "the tenant's retention.max-time is 30d",
		"quota.partitions=11":                          "the tenant's quota.partitions is 10",
		"ledger.max-size=63KiB":                        "from 64KiB to 1GiB",
		"ledger.max-size=unlimited":                    "from 64KiB to 1GiB",
		"ledger.max-age=999ms":                         "1s or more",
		"ledger.max-age=59s":                           "ledger.age-floor is 1m",
		"ledger.replicas=0":                            "auto, or a number",
		"ledger.replicas=2 ledger.ack-quorum=3":        "would be more than ledger.replicas (2)",
		"ledger.ack-quorum=2":                          "set both",
		"offload.store=deep":                           "permits only cold",
		"offload.store=cold,deep":                      "the name of a store",
		"offload.allowed-stores=cold,nope":             "no such store",
		"topics.partitions=2 topics.auto-create=maybe": "on or off",
		"topic.compression.type=brotli":                "one of uncompressed",
		"topic.min.compaction.lag.ms=2 topic.max.compaction.lag.ms=1": "cannot be more than",
	} {
		wantError(t, r.SetPolicies(t.Context(), acmeProd, Change{Set: pairs(policies)}), ErrInvalid, want)
	}
	wantError(t, r.SetPolicies(t.Context(), acmeProd, Change{Unset: []string{"retention"}}), ErrInvalid, "did you mean")
	wantError(t, r.SetPolicies(t.Context(), Scope{"acme", "nope"}, Change{}), ErrNotFound, "acme/nope")
	if r.Version() != before {
		t.Error("a refused change was stored")
	}
}

func TestAChangeAboveCannotBreakAQuorumBelow(t *testing.T) {
	r := openAcme(t)
	set(t, r, Scope{}, "ledger.replicas=5")
	set(t, r, acmeProd, "ledger.ack-quorum=4")
	wantError(t, r.SetPolicies(t.Context(), acme, Change{Set: pairs("ledger.replicas=3")}), ErrInvalid, "acme/prod: ledger.ack-quorum (4)")
	wantError(t, r.SetPolicies(t.Context(), Scope{}, Change{Unset: []string{keyReplicas}}), ErrInvalid, "acme/prod")
}

func TestTighterLimitsOverrideOlderValues(t *testing.T) {
	r := openAcme(t)
	set(t, r, acmeProd, "ledger.max-size=64KiB ledger.max-age=1s retention.time=60d retention.max-time=90d quota.partitions=500")
	set(t, r, Scope{}, "ledger.size-floor=1MiB ledger.age-floor=1m retention.max-time=30d")
	set(t, r, acme, "quota.partitions=20")
	wantSetting(t, r, acmeProd, keyMaxSize, "1MiB", keySizeFloor)
	wantSetting(t, r, acmeProd, keyMaxAge, "1m", keyAgeFloor)
	wantSetting(t, r, acmeProd, keyMaxTime, "30d", SourceCluster)
	wantSetting(t, r, acmeProd, keyRetentionTime, "30d", keyMaxTime)
	wantSetting(t, r, acmeProd, "quota.partitions", "20", SourceTenant)
	set(t, r, acmeProd, "topics.partitions=3") // The overridden values do not block other changes.
}

func TestPreviewChangesNothing(t *testing.T) {
	r := openAcme(t)
	set(t, r, acmeProd, "retention.time=2d")
	effects, err := r.Preview(acme, Change{Set: pairs("retention.time=1h")})
	must(t, err)
	var got []string
	for _, e := range effects {
		got = append(got, fmt.Sprint(e.Before, " ", e.Before.Policy.RetentionTime, " ", e.After.Policy.RetentionTime))
	}
	if want := []string{"acme/prod 48h0m0s 48h0m0s", "acme/test 168h0m0s 1h0m0s"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	wantSetting(t, r, acme, keyRetentionTime, "7d", SourceDefault)
}

func TestStoreUses(t *testing.T) {
	r := openAcme(t)
	set(t, r, Scope{}, "offload.allowed-stores=deep,cold")
	set(t, r, acmeProd, "offload.store=cold")
	if got, want := r.StoreUses("cold"), []StoreUse{{Scope{}, keyAllowedStores}, {acmeProd, keyStore}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := r.StoreUses("col"); len(got) != 0 {
		t.Errorf("a part of a name is used by %v", got)
	}
}

func TestPoliciesPage(t *testing.T) {
	const heading = "| Key | Default | Takes | Meaning |\n| --- | --- | --- | --- |\n"
	var own, kafka strings.Builder
	for _, key := range Keys() {
		page, mark, fallback := &own, "", "`"+key.Default+"`"
		if strings.HasPrefix(key.Name, topicKeyPrefix) {
			page = &kafka
		}
		if key.Operator {
			mark = "*"
		}
		if key.Default == "" {
			fallback = "empty"
		}
		fmt.Fprintf(page, "| `%s`%s | %s | %s | %s |\n", key.Name, mark, fallback, key.Accepts(), key.Meaning)
	}
	docstest.Want(t, "policies.md", "keys", heading+own.String())
	docstest.Want(t, "policies.md", "topic keys", heading+kafka.String())
}
