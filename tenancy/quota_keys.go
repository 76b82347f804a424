package tenancy

import "time"

// Auto is the value of Quotas.HotBytes that means half of what the cluster can hold.
const Auto = -1

const keyPaused = "writes.paused"

// Quotas bound a namespace, or the sum of a tenant's, across the cluster. Each may be Unlimited.
type Quotas struct {
	HotBytes                  int64 // On bookies, before replication. It may be Auto.
	StoredBytes, BacklogBytes int64

	// Per second.
	ProduceBytes, ProduceRecords, FetchBytes, FetchRecords, Requests int64

	Partitions, Connections, Groups, MetadataBytes int64
}

// Action is what happens at a storage or backlog quota.
type Action int8

// The actions, in the order of their names in a policy.
const (
	Hold   Action = iota // Throttle, and then give a retriable error.
	Reject               // Give a final error.
	Evict                // Drop, or skip, the oldest records.
)

var actionNames = []string{"hold", "reject", "evict"}

func (a Action) String() string { return actionNames[a] }

// sumKeys are the quotas that also hold for the sum of a tenant's namespaces.
func sumKeys() []Key {
	row := func(name, fallback string, k kind, meaning string, field func(*Quotas) *int64) Key {
		return Key{
			Name: name, Default: fallback, Operator: true, kind: k, Meaning: meaning, quota: field,
			apply: func(p *Policy, v value) { *field(&p.Quotas) = v.number },
		}
	}
	size, rate, count := sizeKind(1, Unlimited), countKind(1, Unlimited), countKind(0, Unlimited)
	return []Key{
		row("quota.hot-storage", autoText, orAuto(size), "Bytes on bookies, before replication. `auto` is half of what the cluster can hold",
			func(q *Quotas) *int64 { return &q.HotBytes }),
		row("quota.storage", unlimitedText, size, "Bytes in both tiers",
			func(q *Quotas) *int64 { return &q.StoredBytes }),
		row("quota.backlog", unlimitedText, size, "Bytes that the slowest group has not consumed, or that another cluster has yet to be sent",
			func(q *Quotas) *int64 { return &q.BacklogBytes }),
		row("quota.produce-bytes", unlimitedText, size, "Bytes produced a second",
			func(q *Quotas) *int64 { return &q.ProduceBytes }),
		row("quota.produce-records", unlimitedText, rate, "Records produced a second",
			func(q *Quotas) *int64 { return &q.ProduceRecords }),
		row("quota.fetch-bytes", unlimitedText, size, "Bytes fetched a second",
			func(q *Quotas) *int64 { return &q.FetchBytes }),
		row("quota.fetch-records", unlimitedText, rate, "Records fetched a second",
			func(q *Quotas) *int64 { return &q.FetchRecords }),
		row("quota.requests", unlimitedText, rate, "Kafka requests a second",
			func(q *Quotas) *int64 { return &q.Requests }),
		row("quota.partitions", "100000", count, "Partitions",
			func(q *Quotas) *int64 { return &q.Partitions }),
		row("quota.connections", "20000", count, "Kafka connections",
			func(q *Quotas) *int64 { return &q.Connections }),
		row("quota.groups", "50000", count, "Consumer groups",
			func(q *Quotas) *int64 { return &q.Groups }),
		row("quota.metadata", "256MiB", size, "Bytes in etcd",
			func(q *Quotas) *int64 { return &q.MetadataBytes }),
	}
}

func quotaKeys() []Key {
	return append(sumKeys(), Key{
		Name: keyNamespaces, Default: "2000", Operator: true, kind: countKind(0, Unlimited),
		Meaning: "Namespaces in a tenant. Set it on the tenant or the cluster",
	}, Key{
		Name: "quota.topic-producers", Default: unlimitedText, Operator: true, kind: countKind(0, Unlimited),
		Meaning: "Producers on each topic",
		apply:   func(p *Policy, v value) { p.TopicProducers = v.number },
	}, Key{
		Name: "quota.topic-consumers", Default: unlimitedText, Operator: true, kind: countKind(0, Unlimited),
		Meaning: "Consumers on each topic",
		apply:   func(p *Policy, v value) { p.TopicConsumers = v.number },
	}, Key{
		Name: "quota.backlog-ttl", Default: unlimitedText, kind: timeKind(time.Second, Unlimited),
		Meaning: "Older records stop counting as backlog",
		apply:   func(p *Policy, v value) { p.BacklogTTL = time.Duration(v.number) },
	}, Key{
		Name: "quota.storage-action", Default: Hold.String(), kind: wordKind(actionNames),
		Meaning: "At `quota.hot-storage` or `quota.storage`: slow producers and then have them retry, refuse them, or drop the oldest records",
		apply:   func(p *Policy, v value) { p.StorageAction = Action(v.number) },
	}, Key{
		Name: "quota.backlog-action", Default: Hold.String(), kind: wordKind(actionNames),
		Meaning: "At `quota.backlog`: slow producers and then have them retry, refuse them, or skip the oldest records",
		apply:   func(p *Policy, v value) { p.BacklogAction = Action(v.number) },
	}, Key{
		Name: keyPaused, Default: "off", Operator: true, kind: switchKind(),
		Meaning: "Producers are held back, as by `terrace namespace pause`. On at any level, it holds for all below",
		apply:   func(p *Policy, v value) { p.Paused = v.number == 1 },
	})
}
