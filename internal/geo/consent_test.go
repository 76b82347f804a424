package geo

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

func (s *site) allow(clusters string) {
	s.must(s.tenancy().SetPolicies(s.t.Context(), tenancy.Scope{Tenant: "acme"}, tenancy.Change{Set: policies("geo.allowed-clusters=" + clusters)}))
}

func TestAClusterThatIsNotAllowedGetsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b, c := w.found("a", 1, "a,b"), w.found("b", 1, "a,b"), w.found("c", 1, "a,b,c")
		a.create("geo.clusters=a,b")
		w.must(errors.Join(a.createTopic("orders", 1, ""), a.write("orders", 0, "payment")))
		a.commit("billing", "orders", 1)
		b.awaitRecords("orders", 0, "payment")

		c.create("geo.clusters=a,b,c geo.primary=a")
		c.awaitLink(a, Refused)
		c.awaitLink(b, Refused)
		toA, ctx := c.geo().remotes.all()["a"], t.Context()
		var answers []string
		for _, about := range []subject{subjectOf(a.prod()), {Namespace: "acme/none"}, {Namespace: "nobody/prod"}} {
			_, catalogue := call[catalogueReply](ctx, toA, "catalogue", catalogueRequest{Namespace: about.Namespace, greeting: c.geo().greeting(c.prod()), Offer: true})
			_, offsets := call[offsetsReply](ctx, toA, "offsets", offsetsRequest{subject: about})
			_, handover := call[handoverReply](ctx, toA, "handover", handoverRequest{about, a.prod().Geo().Term})
			_, schemas := call[struct{}](ctx, toA, "schemas", about)
			_, records := toA.upgrade(ctx, about, cluster.NoNode)
			for _, err := range []error{catalogue, offsets, handover, schemas, records} {
				if !errors.Is(err, errNotShared) {
					t.Fatalf("asking for %s: %v", about.Namespace, err)
				}
				answers = append(answers, err.Error())
			}
		}
		if named, err := call[map[string]LinkBacklog](ctx, toA, "backlog", backlogRequest{[]string{"acme/prod"}}); err != nil || len(named) > 0 {
			t.Errorf("by naming it, c learns of %v (%v)", named, err)
		}
		backlogs, err := c.geo().askBacklog(ctx, "a")
		if err != nil || len(backlogs) > 0 || strings.Repeat(answers[0], len(answers)) != strings.Join(answers, "") || a.role() != "primary 1" {
			t.Errorf("c learns of %v (%v) and %q, and a is %v", backlogs, err, answers, a.role())
		}
		for _, secret := range []string{"acme", "prod", "orders", "payment", "billing"} {
			if strings.Contains(a.sentTo(c)+b.sentTo(c), secret) || !strings.Contains(a.sentTo(b), secret) && secret != "billing" {
				t.Errorf("%q went to c, or did not go to b", secret)
			}
		}

		// The operator of either side can end it, and start it again.
		for i, s := range []*site{a, b} {
			s.allow(s.name)
			w.must(a.write("orders", 0, "late"))
			time.Sleep(2 * time.Second)
			if got := b.read("orders", 0); len(got) != 1+i || a.linkTo(b).Streams != 0 || a.linkTo(b).Outgoing.Records != 0 {
				t.Errorf("after %s has withdrawn, b has %q, and a's link is %+v", s.name, got, a.linkTo(b))
			}
			s.allow("a,b")
			b.await("the records", func() any { return len(b.read("orders", 0)) }, 2+i)
		}
	})
}

func TestNoClusterPassesOnWhatAnotherForbids(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b, c := w.found("a", 1, "a,b"), w.found("b", 1, "a,b,c"), w.found("c", 1, "a,b,c")
		b.create("geo.clusters=a,b,c geo.mode=active-active")
		if b.awaitLink(a, Refused); a.prod().ID != 0 {
			t.Fatal("a has joined a namespace that goes where its tenant does not allow")
		}
		b.set("geo.clusters=a,b")
		b.awaitLink(a, Linked)
		c.awaitLink(b, Refused)
		w.must(errors.Join(a.createTopic("orders", 1, ""), a.write("orders", 0, "payment")))
		b.awaitRecords("orders", 0, "payment")
		if err := b.trySet("geo.clusters=a,b,c"); !errors.Is(err, tenancy.ErrInvalid) || !strings.Contains(err.Error(), "a,b in cluster a") {
			t.Fatalf("adding c in b: %v", err)
		}
		if time.Sleep(2 * time.Second); strings.Contains(b.sentTo(c), "orders") {
			t.Error("the name of a's topic has reached c")
		}
		a.allow("a,b,c")
		b.await("adding c in b", func() any { return b.trySet("geo.clusters=a,b,c") }, nil)
		c.awaitRecords("orders", 0, "payment")
	})
}

func TestANamespaceOfTheSameNameIsNotTakenOver(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.found("a", 1, "a,b"), w.found("b", 1, "a,b")
		b.create("retention.time=365d")
		w.must(errors.Join(b.createTopic("orders", 1, ""), b.write("orders", 0, "b's own")))
		own, err := b.register("orders-value", `"long"`)
		w.must(err)
		a.create("geo.clusters=a,b")
		w.must(errors.Join(a.createTopic("orders", 1, ""), a.createTopic("other", 1, ""), a.write("orders", 0, "a1", "a2"), a.write("other", 0, "a3")))
		a.awaitLink(b, Refused)
		if b.role() != "none" || b.topic("other").Name != "" {
			t.Fatalf("without its consent, b's namespace is %v", b.role())
		}

		b.set("geo.clusters=a,b geo.primary=a")
		b.awaitLink(a, Conflict)
		if reason := b.linkTo(a).Error; !strings.Contains(reason, "retention.time") || b.prod().Policy.RetentionTime != 365*24*time.Hour {
			t.Fatalf("with another retention: %s", reason)
		}
		a.set("retention.time=365d")
		b.awaitRecords("other", 0, "a3")
		b.awaitNote(a, "topic orders: the topic here is not")
		b.awaitRecords("orders", 0, "b's own")
		b.await("the schemas", b.schemaIDs, []int32{own})
		if reason := b.linkTo(a).Error; !strings.Contains(reason, "schemas of its own") {
			t.Errorf("the link's error is %q", reason)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := b.geo().Promote(ctx, nil, b.prod().ID, false); !errors.Is(err, tenancy.ErrConflict) || a.role() != "primary 1" {
			t.Errorf("a switch that could never finish: %v, and a is %v", err, a.role())
		}
	})
}

func TestClustersProveThemselvesUnderTLS(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.secure = true
		a, b, c := w.found("a", 1, "a,b"), w.found("b", 1, "a,b"), w.found("c", 1, "a,b,c")
		a.create("geo.clusters=a,b")
		w.must(errors.Join(a.createTopic("orders", 1, ""), a.write("orders", 0, "payment")))
		if b.awaitRecords("orders", 0, "payment"); strings.Contains(a.sentTo(b), "payment") {
			t.Error("records travel in the clear")
		}

		pass := func(signer *site, from, to string, age time.Duration) string {
			text, err := signer.geo().options.Keyring.Pass(from, to, time.Now().Add(-age))
			w.must(err)
			return text
		}
		status := func(pass string) int {
			r, reply := httptest.NewRequest(http.MethodPost, pathV1+"hello", strings.NewReader("{}")), httptest.NewRecorder()
			r.Header = http.Header{fromHeader: {"b"}, "Authorization": {"Bearer " + pass}}
			a.geo().ServeHTTP(reply, r)
			return reply.Code
		}
		good := pass(b, "b", "a", 0)
		for what, bad := range map[string]string{
			"none": "", "another cluster's": pass(c, "b", "a", 0), "one for another cluster": pass(b, "b", "c", 0),
			"an old one": pass(b, "b", "a", 6*time.Minute), "one that is cut short": good[:len(good)-4],
		} {
			if got := status(bad); got != http.StatusUnauthorized {
				t.Errorf("%s as b's pass: got %d", what, got)
			}
		}
		if got := status(good); got != http.StatusOK {
			t.Errorf("a good pass: got %d", got)
		}

		stripped := &Service{self: "a"} // As a node that was started without its certificates.
		stripped.remotes.current.Store(a.geo().remotes.current.Load())
		if _, err := stripped.identify(&http.Request{Header: http.Header{fromHeader: {"b"}}}); !errors.Is(err, errUnauthorized) {
			t.Errorf("a remote that has an authority is taken at its word: %v", err)
		}

		twin, misdirected := b.remote(), b.remote()
		twin.Name, misdirected.URLs = "d", c.remote().URLs
		if _, err := a.geo().AddRemote(t.Context(), twin); !errors.Is(err, tenancy.ErrInvalid) {
			t.Errorf("a remote with another's authority: %v", err)
		}
		_, err := a.geo().AddRemote(t.Context(), misdirected)
		if w.must(err); !strings.Contains(a.geo().Remotes(t.Context())[0].Error, "certificate") {
			t.Errorf("at another cluster's address: %+v", a.geo().Remotes(t.Context()))
		}
		a.add(b)

		if err := b.geo().RemoveRemote(t.Context(), "a", false); !errors.Is(err, tenancy.ErrConflict) {
			t.Errorf("removing a remote that is in use: %v", err)
		}
		w.must(errors.Join(b.geo().RemoveRemote(t.Context(), "a", true), a.write("orders", 0, "late")))
		a.awaitLink(b, Unauthorized)
		b.awaitLink(a, NoRemote)
		b.awaitRecords("orders", 0, "payment")
	})
}

func TestAMistypedAddressIsToldNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b, c := w.found("a", 1, "a,b"), w.found("b", 1, "a,b"), w.found("c", 1, "a,b,c")
		_, err := a.geo().AddRemote(t.Context(), Remote{Name: "b", URLs: c.remote().URLs[1:]})
		w.must(err)
		a.create("geo.clusters=a,b")
		if a.awaitLink(b, Unauthorized); strings.Contains(a.sentTo(c), "acme") || !strings.Contains(a.linkTo(b).Error, "--url") {
			t.Errorf("c was sent %q, and the link says %q", a.sentTo(c), a.linkTo(b).Error)
		}
	})
}

func TestBadRemotesAreRefusedWithTheReason(t *testing.T) {
	for _, c := range []struct {
		name, url, ca string
		secure        bool
		want          string
	}{
		{"EU", "http://x:1", "", false, "own name"},
		{"a b", "http://x:1", "", false, "cannot be the name"},
		{"us", "x:1", "", false, "http://host:port"},
		{"us", "http://me:secret@x:1", "", false, "no credentials"},
		{"us", "https://x:1", "", false, "no --certs-dir"},
		{"us", "https://x:1", "", true, "give --ca"},
		{"us", "https://x:1", "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n", true, "something other than"},
	} {
		_, err := Remote{c.name, []string{c.url}, c.ca}.checked("eu", c.secure)
		if !errors.Is(err, tenancy.ErrInvalid) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
	if r, err := (Remote{Name: "US", URLs: []string{" HTTP://x:1/ "}}).checked("eu", false); err != nil || r.Name != "us" || r.URLs[0] != "http://x:1" {
		t.Errorf("as people type it: %+v, %v", r, err)
	}
}
