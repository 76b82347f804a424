package geo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

func (s *site) configure(topic, key, value string) error {
	return s.topics().UpdateTopicConfigs(s.t.Context(), s.topic(topic).ID, func(configs map[string]string) error {
		configs[key] = value
		return nil
	})
}

func TestACopyFollowsItsPrimary(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.found("a", 2, "a,b"), w.found("b", 2, "a,b")
		a.create("retention.time=30d")
		w.must(errors.Join(a.createTopic("orders", 2, "max.message.bytes=5000"), a.createTopic("private", 1, "geo.replicate=false")))
		w.must(errors.Join(a.write("orders", 0, "1", "2", "3"), a.write("orders", 1, "4"), a.write("private", 0, "hidden")))
		first, err := a.register("orders-value", `"string"`)
		w.must(err)
		a.commit("billing", "orders", 2)

		a.set("geo.clusters=a,b")
		if warnings := a.geo().Announce(t.Context(), nil, a.prod()); len(warnings) > 0 || b.role() != "passive 1" {
			t.Fatalf("after one command, b is %v, with the warnings %q", b.role(), warnings)
		}
		b.awaitRecords("orders", 0, "1", "2", "3")
		b.awaitRecords("orders", 1, "4") // On the broker that cannot be reached.
		b.await("the offset", func() any { return b.committed("billing", "orders") }, 2)
		b.await("the schemas", b.schemaIDs, []int32{first})
		toA, err := b.geo().client("a")
		w.must(err)
		for name, want := range map[string]int{prod: 1, "acme/other": 0} {
			if got, err := call[map[string]LinkBacklog](t.Context(), toA, "backlog", backlogRequest{[]string{name}}); err != nil || len(got) != want {
				t.Errorf("asking for the backlog of %s: got %v, %v", name, got, err)
			}
		}
		_, registering := b.register("other", `"long"`)
		for what, err := range map[string]error{
			"a write": b.write("orders", 0, "x"), "a topic": b.createTopic("new", 1, ""), "a config": b.configure("orders", "retention.ms", "1"),
			"growth": b.topics().GrowTopic(t.Context(), b.topic("orders").ID, 9), "a schema": registering,
		} {
			if err == nil || !strings.Contains(err.Error(), "cluster a") {
				t.Errorf("%s on the copy: got %v, want a refusal that names the primary", what, err)
			}
		}
		w.must(errors.Join(b.createTopic("scratch", 1, "geo.replicate=false"), b.write("scratch", 0, "x")))

		a.set("topics.partitions=7")
		w.must(errors.Join(a.configure("orders", "cleanup.policy", "delete"), a.topics().GrowTopic(t.Context(), a.topic("orders").ID, 3)))
		w.must(a.brokers[0].groups.Configs().Replace(t.Context(), a.prod().ID, "billing", policies("share.delivery.count.limit=3")))
		b.await("what follows", func() any {
			policy, topic := b.prod().Policy, b.topic("orders")
			return []any{policy.RetentionTime, policy.DefaultPartitions, topic.Partitions, topic.Configs, b.brokers[0].groups.Configs().All(b.prod().ID)}
		}, "[720h0m0s 7 3 map[cleanup.policy:delete max.message.bytes:5000] map[billing:map[share.delivery.count.limit:3]]]")
		if sent := a.sentTo(b); strings.Contains(sent, "private") || strings.Contains(sent, "hidden") {
			t.Error("a topic that has opted out was sent")
		}

		// A topic that is made again is another topic, and never goes on where the first ended.
		w.must(a.topics().DeleteTopic(t.Context(), a.topic("orders").ID))
		b.awaitNote(a, "it stays here until you delete it")
		w.must(errors.Join(a.createTopic("orders", 1, ""), a.write("orders", 0, "5", "6", "7", "8")))
		b.awaitNote(a, "is not the one that a replicates")
		b.awaitRecords("orders", 0, "1", "2", "3")
		w.must(b.topics().DeleteTopic(t.Context(), b.topic("orders").ID))
		b.awaitRecords("orders", 0, "5", "6", "7", "8")

		w.must(a.tenancy().DeleteNamespace(t.Context(), prod))
		b.awaitLink(a, Refused)
		a.await("what runs in a", a.running, 0)
		if b.awaitRecords("orders", 0, "5", "6", "7", "8"); a.prod().ID != 0 || b.linkTo(a).Streams != 0 {
			t.Error("the deleted namespace has come back, or has streams")
		}
		time.Sleep(2 * time.Second)
		sent := b.sentTo(a)
		if time.Sleep(61 * time.Second); b.sentTo(a) != sent {
			t.Errorf("b goes on asking: %s", b.sentTo(a)[len(sent):])
		}

		// The namespace is made again, as after the loss of its cluster. That must not empty the copy's registry.
		a.create("geo.clusters=a,b retention.time=30d topics.partitions=7")
		b.await("b to keep its schemas", func() any { return strings.Contains(b.linkTo(a).Error, "schemas of its own") }, true)
		b.await("the schemas", b.schemaIDs, []int32{first})
		_, err = b.geo().Promote(t.Context(), nil, b.prod().ID, true)
		w.must(err)
		a.awaitRecords("orders", 0, "5", "6", "7", "8")
		a.await("the schemas", a.schemaIDs, []int32{first})
	})
}

func TestAPlannedSwitchSurvivesCrashes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b, c := w.found("a", 1, "a,b,c"), w.found("b", 1, "a,b,c"), w.found("c", 1, "a,b,c")
		a.create("geo.clusters=a,b,c geo.rate=1KiB")
		w.must(errors.Join(a.createTopic("orders", 1, ""), a.write("orders", 0, "1")))
		b.awaitRecords("orders", 0, "1")
		slow := strings.Repeat("2", 6<<10) // So that the handover takes 6 s.
		w.must(a.write("orders", 0, slow))
		a.commit("billing", "orders", 2)

		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		if _, err := b.geo().Promote(ctx, nil, b.prod().ID, false); err == nil || a.role() != "handing-over 1" || a.write("orders", 0, "x") == nil {
			t.Fatalf("with records on their way: %v, and a is %v", err, a.role())
		}
		if got := b.committed("billing", "orders"); got != int64(1) {
			t.Errorf("the offset is %v, with one record copied", got)
		}
		if err := a.trySet("geo.clusters=a,c"); !errors.Is(err, tenancy.ErrInvalid) {
			t.Errorf("leaving out the successor: %v", err)
		}
		if _, err := c.geo().Promote(t.Context(), nil, c.prod().ID, false); !errors.Is(err, tenancy.ErrConflict) {
			t.Errorf("a second successor: %v", err)
		}
		a.restart()
		b.restart()
		b.await("b's role", b.role, "primary 2")
		if got := b.committed("billing", "orders"); got != int64(2) || len(b.read("orders", 0)) != 2 {
			t.Fatalf("the new primary has %d records, and the offset %v", len(b.read("orders", 0)), got)
		}
		w.must(b.write("orders", 0, "3"))
		a.awaitRecords("orders", 0, "1", slow, "3")
		c.awaitRecords("orders", 0, "1", slow, "3")

		b.commit("billing", "orders", 3)
		if p, err := a.geo().Promote(t.Context(), nil, a.prod().ID, false); err != nil || p.Term != 3 || a.committed("billing", "orders") != int64(3) {
			t.Errorf("the switch back: %+v, %v, with the offset %v", p, err, a.committed("billing", "orders"))
		}
		if a.topic("orders.diverged").Name+c.topic("orders.diverged").Name != "" {
			t.Error("a planned switch has set records aside")
		}
	})
}

func TestAReturningPrimaryFollows(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b, c := w.found("a", 1, "a,b,c"), w.found("b", 1, "a,b,c"), w.found("c", 1, "a,b,c")
		a.create("geo.clusters=a,b,c")
		w.must(errors.Join(a.createTopic("orders", 1, ""), a.write("orders", 0, "1")))
		b.awaitRecords("orders", 0, "1")
		b.isolate(true)
		w.must(a.write("orders", 0, "lost 1"))
		c.awaitRecords("orders", 0, "1", "lost 1")
		a.await("c's confirmation", func() any { return a.linkTo(c).Outgoing.Records }, int64(0))
		a.isolate(true)
		w.must(a.write("orders", 0, "lost 2"))
		a.commit("billing", "orders", 3)
		a.awaitLink(b, Unreachable)
		time.Sleep(2 * time.Second)
		if got := a.linkTo(b).Outgoing; got.Records != 2 || got.Bytes == 0 || got.Seconds < 2 || a.gauge("terrace_geo_backlog_records") != 3 {
			t.Errorf("the backlog towards b is %+v, and the gauges add up to %v", got, a.gauge("terrace_geo_backlog_records"))
		}

		if _, err := b.geo().Promote(t.Context(), nil, b.prod().ID, false); err == nil || !strings.Contains(err.Error(), "--force") || b.role() != "passive 1" {
			t.Fatalf("without the primary: %v, and b is %v", err, b.role())
		}
		if p, err := b.geo().Promote(t.Context(), nil, b.prod().ID, true); err != nil || p.Missing == nil || p.Missing.LastContact.IsZero() {
			t.Fatalf("by force: %+v, %v", p, err)
		}
		w.must(b.write("orders", 0, "2", "3", "4"))
		b.isolate(false)
		c.awaitRecords("orders", 0, "1", "2", "3", "4")
		c.awaitRecords("orders.diverged", 0, "lost 1")

		a.restart()
		a.isolate(false)
		a.await("a's role", a.role, "passive 2")
		if err := a.write("orders", 0, "x"); !errors.Is(err, cluster.ErrReadOnly) {
			t.Errorf("a write to the former primary: %v", err)
		}
		a.awaitRecords("orders", 0, "1", "2", "3", "4")
		a.awaitRecords("orders.diverged", 0, "lost 1", "lost 2")
		a.await("what a has set aside", func() any { return len(a.linkTo(b).SetAside) }, 1)
		time.Sleep(2 * time.Second)
		if here, there := a.committed("billing", "orders"), b.committed("billing", "orders"); here != int64(1) || there != -1 && there != int64(1) {
			t.Errorf("a group that read the lost records is at %v in a and %v in b, and would skip the new ones", here, there)
		}
	})
}

func TestWhatACopyLacksIsShownAndAForcedPromotionNamesIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.found("a", 1, "a,b"), w.found("b", 1, "a,b")
		a.create("geo.clusters=a,b geo.rate=1KiB")
		w.must(errors.Join(a.createTopic("orders", 1, ""), a.write("orders", 0, "1")))
		b.awaitRecords("orders", 0, "1")
		w.must(a.write("orders", 0, strings.Repeat("2", 60<<10))) // It takes a minute to send.
		time.Sleep(3 * time.Second)
		if got := b.linkTo(a).Incoming; got == nil || got.Records != 1 || got.Bytes < 30<<10 || got.Seconds < 2 {
			t.Errorf("b lacks %+v", got)
		}
		if bytes, seconds := a.gauge("terrace_geo_backlog_bytes"), a.gauge("terrace_geo_backlog_seconds"); bytes < 30<<10 || seconds < 2 {
			t.Errorf("the gauges have %v bytes, of %v s ago", bytes, seconds)
		}

		a.isolate(true)
		b.await("the links that are down", func() any { return b.gauge("terrace_geo_link_down") }, 1)
		p, err := b.geo().Promote(t.Context(), nil, b.prod().ID, true)
		w.must(err)
		if m := p.Missing; m.Records != 1 || !slices.Equal(m.Partitions, []MissingPartition{{"orders", 0, 1, 2}}) || m.Incomplete != "" {
			t.Errorf("missing are %+v", m)
		}
	})
}

func TestACopyLosesTheGroupConfigsThatItsPrimaryUnsets(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.found("a", 1, "a,b"), w.found("b", 1, "a,b")
		a.create("geo.clusters=a,b")
		b.awaitLink(a, Linked)
		configure := func(s *site, group, values string) {
			w.must(s.brokers[0].groups.Configs().Replace(t.Context(), s.prod().ID, group, policies(values)))
		}
		configs := func() any { return b.brokers[0].groups.Configs().All(b.prod().ID) }
		configure(b, "local", "consumer.exclusive=true")
		configure(a, "billing", "consumer.exclusive=true")
		b.await("both groups' configs", configs, "map[billing:map[consumer.exclusive:true] local:map[consumer.exclusive:true]]")
		configure(a, "billing", "")
		b.await("only the copy's own", configs, "map[local:map[consumer.exclusive:true]]")
	})
}

func TestActiveClustersAgree(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b, c := w.found("a", 1, "a,b,c"), w.found("b", 1, "a,b,c"), w.found("c", 1, "a,b,c")
		a.create("geo.clusters=a,b,c geo.mode=active-active")
		c.awaitLink(b, Linked)
		b.isolate(true)
		var ids []int32
		for i, s := range []*site{a, b} {
			id, err := s.register(s.name, []string{`"string"`, `"long"`}[i])
			w.must(errors.Join(err, s.createTopic("orders", int32(i+1), ""), s.write("orders", 0, s.name+"1", s.name+"2")))
			ids = append(ids, id)
		}
		w.must(b.configure("orders", "retention.ms", "-1"))
		c.awaitRecords("orders", 0, "a1", "a2")
		b.isolate(false)
		a.awaitRecords("orders", 0, "a1", "a2", "b1", "b2")
		b.awaitRecords("orders", 0, "b1", "b2", "a1", "a2")
		c.awaitRecords("orders", 0, "a1", "a2", "b1", "b2")
		slices.Sort(ids)
		for _, s := range w.sites {
			s.await("the schemas", s.schemaIDs, ids)
			s.await("the topic", func() any { return []any{s.topic("orders").Partitions, s.topic("orders").Configs} }, "[2 map[retention.ms:-1]]")
		}

		a.commit("billing", "orders", 3)
		b.await("the offset after a1, a2 and b1", func() any { return b.committed("billing", "orders") }, 1)
		b.commit("billing", "orders", 4)
		a.await("the offset after all", func() any { return a.committed("billing", "orders") }, 4)
		w.must(errors.Join(b.coordinator("billing").Delete(t.Context(), b.prod().ID, []string{"billing"})...))

		// Neither a deleted group nor a deleted topic comes back, or goes elsewhere.
		w.must(c.topics().DeleteTopic(t.Context(), c.topic("orders").ID))
		b.restart()
		c.restart()
		c.awaitNote(a, "it was deleted here")
		b.awaitLink(a, Linked)
		time.Sleep(2 * time.Second)
		if c.topic("orders").Name != "" || len(a.read("orders", 0)) != 4 || b.committed("billing", "orders") != -1 {
			t.Errorf("c has topic %q, a has %q, and b's group is at %v", c.topic("orders").Name, a.read("orders", 0), b.committed("billing", "orders"))
		}

		b.set("geo.clusters=a,b")
		c.awaitLink(a, Refused)
		c.awaitLink(b, Refused)
		w.must(c.tenancy().SetPolicies(t.Context(), tenancy.Scope{Tenant: "acme", Namespace: "prod"}, tenancy.Change{Unset: []string{tenancy.KeyGeoClusters}}))
		c.await("what runs in c", c.running, 0)
		if got := a.prod().Remotes(); fmt.Sprint(got) != "[b]" {
			t.Errorf("a goes on with %v", got)
		}
	})
}

func TestARecordComesAfterItsSchema(t *testing.T) {
	for _, mode := range []string{"active-passive", "active-active"} {
		inWorld(t, func(t *testing.T, w *world) {
			a, b := w.found("a", 2, "a,b"), w.found("b", 1, "a,b")
			a.create("geo.clusters=a,b geo.mode=" + mode)
			w.must(errors.Join(a.createTopic("orders", 2, ""), a.write("orders", 0, "0"), a.write("orders", 1, "0")))
			b.awaitRecords("orders", 0, "0")
			b.awaitRecords("orders", 1, "0")
			var ids []int32
			for i, kind := range []string{`"string"`, `"long"`, `"int"`, `"bytes"`} {
				index, cut := int32(i%2), i >= 2 // From each broker, on a stream that is open and on a new one.
				b.isolate(cut)
				time.Sleep(time.Duration(i) * 1100 * time.Millisecond)
				id, err := a.register(fmt.Sprint("subject", i), kind)
				w.must(errors.Join(err, a.write("orders", index, kind)))
				b.isolate(false)
				began := time.Now()
				for !slices.Contains(b.read("orders", index), kind) && time.Since(began) < schemasPatience {
					time.Sleep(5 * time.Millisecond)
				}
				if ids = append(ids, id); fmt.Sprint(b.schemaIDs()) != fmt.Sprint(ids) || time.Since(began) >= schemasPatience {
					t.Fatalf("%s: record %d took %v, and b then had the schemas %v of %v", mode, i, time.Since(began), b.schemaIDs(), ids)
				}
			}
		})
	}
}

func TestAGapIsReported(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.found("a", 1, "a,b"), w.found("b", 1, "a,b")
		a.create("geo.clusters=a,b retention.time=5s ledger.max-age=1s")
		w.must(errors.Join(a.createTopic("orders", 1, ""), a.write("orders", 0, "1")))
		b.awaitRecords("orders", 0, "1")
		b.isolate(true)
		w.must(a.write("orders", 0, "2", "3"))
		a.awaitRecords("orders", 0)
		b.isolate(false)
		a.await("the gaps", func() any { return len(a.linkTo(b).Gaps) }, 1)
		a.restart()
		if gap := a.linkTo(b).Gaps[0]; gap.Topic != "orders" || gap.From != 1 || gap.To != 3 {
			t.Errorf("got %+v", gap)
		}
	})
}

func TestTheRateHoldsAcrossBrokers(t *testing.T) {
	const perSecond, seconds = 20 << 10, 6
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.found("a", 2, "a,b"), w.found("b", 1, "a,b")
		a.create("geo.clusters=a,b geo.rate=20KiB")
		w.must(a.createTopic("orders", 2, ""))
		for _, busy := range [][]int32{{0, 1}, {1}} {
			began, want := time.Now(), len(b.read("orders", 0))+len(b.read("orders", 1))+seconds
			for i := range seconds {
				w.must(a.write("orders", busy[i%len(busy)], strings.Repeat("x", perSecond)))
			}
			b.await("the records", func() any { return len(b.read("orders", 0)) + len(b.read("orders", 1)) }, want)
			if took := time.Since(began).Seconds(); took < 0.95*seconds || took > 1.3*seconds {
				t.Errorf("%d s of records from %d brokers took %.1f s of the bubble's time", seconds, len(busy), took)
			}
		}
	})
}
