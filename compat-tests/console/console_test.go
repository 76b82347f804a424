// Package console drives the web console in headless Chromium, against a live cluster.
package console

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

const prod = "#/namespaces/acme/prod"

// The subtests share one world, in order: the last four change it.
func TestConsole(t *testing.T) {
	w := newWorld(t)
	browser := startChromium(t, w.Certs, w.console)
	token := strings.TrimSpace(w.Admin(t, "token", "create", "--operator", "oncall"))
	loginPage := func(t *testing.T) *tab {
		b := openTab(t, browser, w.console.URL())
		b.expectRefusal(http.StatusUnauthorized, "/v1/whoami")
		run(b, chromedp.Navigate(b.origin+"/"))
		b.see("Log in with a token")
		return b
	}
	asOperator := func(t *testing.T) *tab {
		b := loginPage(t)
		b.use("token", token+kb.Enter)
		b.see("operator:oncall")
		return b
	}
	t.Run("operator", func(t *testing.T) {
		b := asOperator(t)
		operatorPages(b)
		namespacePages(b, "operator")
		recordBrowser(b)
		themes(b)
		b.visit("#/") // By now every node has sampled the writes.
		b.await(`[...document.querySelectorAll(".signal")].map(card => card.querySelectorAll("path.line").length).join() === "3,3,1,3"`)
		b.inspect("overview")
		if b.requested(token) {
			t.Error("the token was in a URL")
		}
	})
	t.Run("tenant admin", func(t *testing.T) { tenantAdmin(loginPage(t), w) })
	t.Run("consumer", func(t *testing.T) { consumer(loginPage(t), w) })
	t.Run("certificate", func(t *testing.T) { certificate(t, browser, w) })
	t.Run("staged", func(t *testing.T) { staged(t, browser, w) })
	t.Run("editing", func(t *testing.T) { editing(asOperator(t), w) })
	t.Run("large records", func(t *testing.T) { largeRecords(asOperator(t), w) })
	t.Run("many", func(t *testing.T) { many(asOperator(t), w) })
	t.Run("trouble", func(t *testing.T) { trouble(asOperator(t), w) })
}

func operatorPages(b *tab) {
	b.see("Cluster eu · 3 nodes", "Bookie disk", "Journal latency", "Namespace backlog", "Metadata store", "Who is using the disks", "globex/logs")
	b.use("node 1", kb.Enter)
	b.see("Who is using this disk", "globex/logs", "acme/prod")
	b.inspect("bookie")
	for _, page := range []struct {
		section string
		texts   []string
	}{
		{"Tenants", []string{"acme", "globex", "public"}},
		{"Namespaces", []string{"acme/prod", "globex/logs", "public/default"}},
		{"Nodes", []string{"controller", "3 live bookie, meta", "with all their copies", "leader"}},
		{"Replication", []string{"acme/mirrored active-passive primary us ok", "https://127.0.0.1"}},
		{"Policies", []string{"quota.hot-storage", "Cluster policies"}},
	} {
		run(b, chromedp.Click(chromedp.CSS(fmt.Sprintf(`.bar a[href="#/%s"]`, strings.ToLower(page.section)))))
		b.await(`document.querySelector(".bar [aria-current=page]").textContent === $1`, page.section)
		b.see(page.texts...)
		b.inspect(strings.ToLower(page.section))
	}
	b.visit("#/tenants/acme", "quota.hot-storage", "acme/mirrored")
	b.inspect("tenant")
	b.visit("#/tenants/acme/policies", "geo.allowed-clusters", "eu,us")
	b.inspect("tenant-policies")
}

// namespacePages visits what an operator and a tenant admin both have.
func namespacePages(b *tab, who string) {
	for _, page := range []struct {
		name, hash string
		texts      []string
	}{
		{"namespace", prod, []string{"Usage against quota", "quota.partitions"}},
		{"policies", prod + "/policies", []string{"offload.store", "cold set here"}},
		{"topics", prod + "/topics", []string{"notes 1 1", "orders 3 9"}},
		{"groups", prod + "/groups", []string{"billing consumer (classic) no members 0 300", markup + " consumer", "stable 1 60", "packers share stable 1"}},
		{"group", prod + "/groups?group=" + url.QueryEscape(markup), []string{"orders 2 100 120 20 acme/prod/" + markup}},
		{"share-group", prod + "/groups?group=packers", []string{"notes 0", "acme/prod/packer"}},
		{"namespace-replication", "#/namespaces/acme/mirrored/replication", []string{"primary us ok"}},
		{"topic", prod + "/topics/orders", []string{"0–119", "retention.ms 604800000"}},
	} {
		b.visit(page.hash, page.texts...)
		b.inspect(who + "-" + page.name)
	}
	b.await(`[...document.querySelectorAll(".tiers svg")].filter(drawing =>
		/^lane,lane,cold,hot,cold,(open|hot)$/.test([...drawing.children].map(rect => rect.classList[0]))).length === 3`)
	b.use("List the segments of partition 0", kb.Enter)
	b.see("0–39 cold", "40–79 hot and cold", "store cold")
	if shown := b.holds(`/ledger \d/.test(document.querySelector("dialog").innerText)`); shown != (who == "operator") {
		b.t.Errorf("the IDs of ledgers are shown to the %s: %v", who, shown)
	}
	b.inspect(who + "-segments")
	b.press(kb.Escape)
	b.await(`!document.querySelector("dialog") && document.activeElement.ariaLabel === "List the segments of partition 0"`)
}

func (b *tab) seeOffsets(first, last string) {
	b.t.Helper()
	b.await(`(all => all[0]?.textContent === $1 && all.at(-1).textContent === $2)([...document.querySelectorAll(".offset")])`, first, last)
}

func recordBrowser(b *tab) {
	b.visit(prod+"/records", "Choose a topic")
	b.use("topic", "orders"+kb.Enter)
	b.seeOffsets("70", "119")
	b.use("Earlier", kb.Enter)
	b.seeOffsets("20", "69")
	b.press(kb.Enter) // The focus has stayed on the button.
	b.seeOffsets("0", "19")
	b.press(kb.Tab + kb.Tab + kb.Enter)
	b.see(`"id": 9007199254740993, "item": "teapot"`, "decoded with schema")
	b.inspect("records")

	b.visit(prod + "/records?topic=orders&partition=1&time=" + firstOrder.Add(100*time.Second).Format(time.RFC3339))
	b.seeOffsets("100", "119")
	b.use("Read", kb.Enter) // The form has taken the time from the address, and gives it back.
	b.await(`location.hash.includes(".000Z")`)
	b.see()
	b.seeOffsets("100", "119")
	inTokyo := firstOrder.In(time.FixedZone("", 9*60*60)).Format(time.RFC3339)
	b.visit(prod + "/records?topic=orders&raw=false&uncommitted=false&time=" + url.QueryEscape(inTokyo))
	b.await(`(form => form.time.valueAsNumber === Date.parse($1) && form.decode.checked && !form.uncommitted.checked)(document.querySelector("form.seek"))`, inTokyo)
	b.visit(prod+"/records?topic=orders&offset=119&raw=true", "order-119 00 00 00")
	b.seeOffsets("119", "119")

	b.visit(prod+"/records?topic=notes", "value "+markup, "null de ad be ef 00", "gone null")
	b.seeOffsets("0", "2")
	b.use("uncommitted", " "+kb.Enter)
	b.see("never paid")
	b.await(`document.querySelectorAll("details").forEach(d => d.open = true) ?? true`)
	b.see("Header "+markup, "0000 de ad be ef 00")
	b.inspect("odd-records")
}

func themes(b *tab) {
	const isDark = `parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128`
	b.prefer("dark")
	b.await(isDark)
	for name, hash := range map[string]string{"overview": "#/", "topic": prod + "/topics/orders", "records": prod + "/records?topic=notes"} {
		b.visit(hash)
		b.photograph("dark-" + name)
	}
	b.await(`document.querySelector(".skip").focus() ?? true`)
	b.use("theme", "L")
	b.await("!(" + isDark + ")")
	run(b, chromedp.Reload())
	b.see("operator:oncall")
	b.await("!(" + isDark + ")")
	b.use("theme", "S")
	b.await(isDark)
}

func (b *tab) logIn(user, password string) {
	b.use("user", user+kb.Tab+password+kb.Enter)
}

func tenantAdmin(b *tab, w *world) {
	b.inspect("login")
	b.expectRefusal(http.StatusUnauthorized, "/v1/session")
	b.logIn("acme/alice", "not the password")
	b.see("wrong user name or password")
	run(b, chromedp.Reload())
	b.see("Log in")
	b.logIn("acme/alice", password)
	for _, hash := range []string{"#/", "#/tenants/acme/policies", "#/namespaces", "#/replication"} {
		b.see("acme/alice")
		b.visit(hash, "acme")
		b.inspect("admin-" + strings.Trim(strings.ReplaceAll(hash, "/", "-"), "#-"))
		if text := b.text(); strings.Contains(text, "globex") || strings.Contains(text, "public") {
			b.t.Errorf("%s shows another tenant:\n%s", hash, text)
		}
	}
	b.await(`document.querySelector(".bar nav").innerText.split(/\s+/).join() === "Tenant,Namespaces,Replication"`)
	for _, hash := range []string{"#/tenants", "#/nodes", "#/policies"} {
		b.visit(hash, "No such page")
	}
	b.expectRefusal(http.StatusNotFound, "/v1/namespaces/globex/logs")
	b.visit("#/namespaces/globex/logs/records?topic=lines", "does not exist, or is not yours")
	namespacePages(b, "admin")
	b.visit(prod+"/records?topic=notes", "value "+markup)

	b.visit(prod + "/policies")
	b.await(`!document.querySelector("[aria-label='Edit quota.hot-storage']") && document.querySelector("[aria-label='Edit ledger.max-age']")`)
	b.expectRefusal(http.StatusBadRequest, "/v1/namespaces/acme/prod")
	b.use("filter", "ledger.max-age")
	b.use("Edit ledger.max-age", kb.Enter)
	b.press("<marquee>" + kb.Enter)
	b.await(`document.querySelector("dialog [role=alert]").innerText.includes("<marquee>")`)
	b.inspect("bad-policy")
	b.press(strings.Repeat(kb.Backspace, len("<marquee>")) + "2h" + kb.Enter)
	b.see("2h set here", "ledger.max-age=2h (namespace)")
	b.await(`document.activeElement.ariaLabel === "Edit ledger.max-age"`)
	if got := w.policy(b.t, "acme/prod", "ledger.max-age"); got != "2h" {
		b.t.Errorf("ledger.max-age is %s", got)
	}
	b.press(kb.Enter)
	b.use("Inherit", kb.Enter)
	b.see("4h default")

	b.use("Log out", kb.Enter)
	b.see("Log in with a password")
	if b.holds("sessionStorage.length > 0") || b.requested("ssword") {
		b.t.Error("a secret was kept, or was in a URL")
	}
}

func consumer(b *tab, w *world) {
	b.logIn("acme/reader", password)
	b.see("acme/prod consume")
	b.inspect("consumer")
	b.use("acme/prod", kb.Enter)
	b.see("Choose a topic")
	b.use("topic", "orders"+kb.Enter)
	b.seeOffsets("70", "119")

	acl := kadm.NewACLs().Deny("User:reader").DenyHosts().Topics("orders").Operations(kadm.OpRead).ResourcePatternType(kadm.ACLPatternLiteral)
	_, err := kadm.NewClient(w.client(b.t, "acme/prod/admin")).CreateACLs(b.t.Context(), acl)
	harness.Check(b.t, "creating an ACL", err)
	b.expectRefusal(http.StatusForbidden, "/v1/namespaces/acme/prod/topics/orders/records")
	harness.Eventually(b.t, "the ACL to bind", func(context.Context) error {
		if b.visit(prod + "/records?topic=orders"); !strings.Contains(b.text(), "do not let acme/reader read") {
			return fmt.Errorf("the page says: %.500s", b.text())
		}
		return nil
	})
	w.Admin(b.t, "user", "set", "acme/reader", "--disconnect")
	b.expectRefusal(http.StatusUnauthorized, "/v1/namespaces/acme/prod/topics/notes/records")
	b.visit(prod+"/records?topic=notes", "Your login has ended")
}

func editing(b *tab, w *world) {
	b.visit("#/tenants")
	b.use("New tenant", kb.Enter)
	b.press("initech" + kb.Tab + "retention.time=3d" + kb.Tab + kb.Enter)
	b.see("Created tenant initech")
	b.visit("#/tenants/initech")
	b.use("New namespace", kb.Enter)
	b.press("dev" + kb.Enter)
	b.see("Created namespace initech/dev")
	if got := w.policy(b.t, "initech/dev", "retention.time"); got != "3d" {
		b.t.Errorf("the new namespace keeps records for %s", got)
	}
	b.visit("#/namespaces/initech/dev/policies")
	b.use("Edit ledger.max-age", kb.Enter)
	b.press("2h" + kb.Enter)
	b.see("2h set here") // Its row has moved to the top.
	b.await(`document.activeElement.ariaLabel === "Edit ledger.max-age"`)
	b.visit("#/namespaces/initech/dev")
	b.use("Pause…", kb.Enter)
	b.press(kb.Enter)
	b.see("Producers are paused", "Resume…")

	b.use("Resume…", kb.Enter)
	b.press(kb.Enter)
	b.see("Resumed initech/dev", "Pause…")

	b.expectRefusal(http.StatusPreconditionRequired, "/v1/")
	b.visit(prod + "/policies")
	b.use("filter", "retention.time")
	b.use("Edit retention.time", kb.Enter)
	b.press("1m" + kb.Enter)
	b.see("The shorter retention deletes", "records", "Delete the data")
	b.inspect("confirm")
	b.press(kb.Enter) // A second Enter must not be taken for consent.
	b.await(`!document.querySelector("dialog")`)
	if got := w.policy(b.t, "acme/prod", "retention.time"); got != "7d" {
		b.t.Errorf("without consent, retention.time became %s", got)
	}

	b.visit("#/tenants/initech")
	b.use("Delete…", kb.Enter)
	b.press(kb.Enter)
	b.see("Deleting tenant initech deletes 1 namespace")
	b.use("Delete the data", kb.Enter)
	b.see("Deleted tenant initech", "All tenants")
	if strings.Contains(w.Admin(b.t, "tenant", "list"), "initech") {
		b.t.Error("the tenant is still there")
	}
}

func many(b *tab, w *world) {
	layout := "version: 1\ntenants:\n  many:\n    namespaces:\n"
	for i := range 1000 {
		layout += fmt.Sprintf("      team-%03d: {}\n", i)
	}
	file := filepath.Join(b.t.TempDir(), "many.yaml")
	harness.Check(b.t, "writing a layout", os.WriteFile(file, []byte(layout), 0o644))
	w.Admin(b.t, "apply", "-f", file)
	b.visit("#/namespaces", "1–50 of 1,004")
	b.inspect("many-namespaces")
	b.use("filter", "team-99")
	b.await(`document.querySelectorAll("tbody tr").length === 10`)

	harness.CreateTopic(b.t, w.client(b.t, "many/team-000/app"), "wide", 120, nil)
	b.visit("#/namespaces/many/team-000/topics/wide", "1–50 of 120")
	run(b, chromedp.Click(chromedp.CSS(".foot button:last-child")))
	b.see("51–100 of 120")
}

// largeRecords pages through records of which only 18 fit a page.
func largeRecords(b *tab, w *world) {
	client := w.client(b.t, "acme/prod/shop")
	harness.CreateTopic(b.t, client, "scans", 1, nil)
	for range 60 {
		produce(b.t, client, &kgo.Record{Topic: "scans", Value: []byte(strings.Repeat("x", 60_000))})
	}
	b.visit(prod + "/records?topic=scans")
	b.seeOffsets("42", "59")
	b.use("Earlier", kb.Enter)
	b.seeOffsets("24", "41")
	b.use("Later", kb.Enter)
	b.seeOffsets("42", "59")
}

func trouble(b *tab, w *world) {
	w.SetPolicies(b.t, "globex/logs", "quota.hot-storage=1MiB")
	b.expectRefusal(http.StatusServiceUnavailable, "/v1/") // While the metadata store may be choosing a leader.
	w.us.Kill(b.t)
	w.Nodes[1].Kill(b.t)
	harness.Eventually(b.t, "the overview to tell", func(context.Context) error {
		b.visit("#/")
		text := run(b, chromedp.Evaluate[string](`document.querySelector(".verdict").textContent`))
		for _, want := range []string{"Node 2 is down", "1 of the metadata store’s 3 members", "of its quota.hot-storage", "Replication of acme/mirrored with cluster us"} {
			if !strings.Contains(text, want) {
				return fmt.Errorf("it lacks %q: %s", want, text)
			}
		}
		return nil
	})
	b.photograph("trouble-overview")
	b.visit("#/nodes", "2 down")
	b.photograph("trouble-nodes")
	b.visit("#/replication", "acme/mirrored")
	b.photograph("trouble-replication")
}
