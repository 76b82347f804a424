package main

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/terrace/terrace/internal/admin"
)

const applySample = "apply -f testdata/tenants.yaml"

// applies expects an exit status and some texts of applying a file from standard input.
func (o *operator) applies(file, flags string, status int, texts ...string) string {
	o.Helper()
	o.stdin = file
	return o.expect(words("apply -f -", flags), status, texts)
}

func (o *operator) wantExport(want string) {
	o.Helper()
	if got := o.ok("export"); got != want {
		o.Fatalf("the export is:\n%s\nwant:\n%s", got, want)
	}
}

func TestApplyIsIdempotentAndExportGivesItBack(t *testing.T) {
	var exported string
	operate(t, 1, 1, func(o *operator) {
		before := o.ok("export")
		o.ok(applySample+" --dry-run", "~ cluster + ledger.max-age: 1h", "+ namespace acme/staging + quota.hot-storage: 10GiB + retention.time: 30d",
			`+ route prefix "billing-" + namespace: acme/prod`, "+ roles.prod: produce,consume", "would have created 5, changed 3 and deleted 0")
		o.wantExport(before)
		o.ok(applySample, "created 5, changed 3")
		o.ok("namespace get acme/prod", "retention.time unlimited namespace", "topics.partitions 6 namespace")
		o.ok("route test x-staging-1", "acme/staging")
		o.ok(applySample, "nothing to change")

		for _, match := range []string{"007", "null", "a:#b", "*x", "\x1b[2J\t\n\u202e", `'"\`, "é🙂", "~"} {
			o.ok("route add --exact " + match + " acme/prod")
		}
		for _, name := range []string{"null", "010", "1e3", "no"} {
			o.ok("tenant create " + name)
		}
		o.ok("namespace pause acme/prod")
		if exported = o.ok("export"); strings.ContainsAny(exported, "\x1b\u202e") || strings.Contains(exported, "paused") {
			t.Errorf("the export is:\n%q", exported)
		}
		o.applies(exported, "--prune", 0, "nothing to change")
		o.applies(o.ok("export -o json"), "--prune", 0, "nothing to change")
		o.applies(o.ok("export --tenant acme"), "--prune --tenant acme", 0, "nothing to change")
		o.ok("namespace get acme/prod", "Writes: paused")
	})
	operate(t, 1, 1, func(o *operator) {
		o.applies(exported, "", 0)
		o.wantExport(exported)
	})
}

func TestPruningAsksAndSaysHowMuch(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.ok(applySample)
		o.ok("tenant create globex")
		o.produce("orders", 40)
		before := o.ok("export")
		const less = "tenants:\n  acme:\n    namespaces:\n      staging:\n    users:\n      billing:\nroutes:\n"
		o.applies(less, "", 0, "nothing to change", "kept without --prune: tenant globex, namespace acme/prod, user acme/alice, route pattern")
		o.applies(o.ok("export --tenant acme"), "--prune --yes", 0, "nothing to change")
		o.applies(less, "--prune --dry-run", 0, "- namespace acme/prod", "- roles.staging: admin", "deletes 40 records (40 KiB) in 1 topic")
		o.applies(less, "--prune", 1, "pruning removes", "40 records", "nothing was changed")
		o.applies("tenants:\n  acme:\n    namespaces:\n      prod:\n        policies: {retention.time: 1h}", "", 1, "the shorter retention deletes")
		o.wantExport(before)

		o.applies(less, "--prune --yes --tenant acme", 0, "deleted 2")
		o.ok("tenant get globex")
		o.applies(less, "--prune --yes", 0, "- tenant globex", "kept since it is the default", "routes to deleted namespaces are kept")
		o.applies(less, "--prune", 0, "nothing to change")
		o.ok("cluster get", "ledger.max-age 1h cluster")
		if routing := o.brokers[0].Tenancy.Explain("default", "billing-7"); routing.Refusal == nil {
			t.Errorf("a deleted namespace's client goes to %s", routing.Namespace)
		}
	})
}

// slowYes does something while the question is open, and then agrees.
type slowYes func()

func (meanwhile slowYes) Read(into []byte) (int, error) {
	meanwhile()
	return copy(into, "yes\n"), nil
}

func TestPruningRemovesOnlyWhatItAskedAbout(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tenants.yaml")
	operate(t, 1, 1, func(o *operator) {
		o.check(os.WriteFile(path, []byte("tenants:\n  acme:\n    namespaces:\n"), 0o600))
		var output strings.Builder
		answer := slowYes(func() {
			_, err := o.brokers[0].Tenancy.CreateNamespace(o.Context(), "acme/fresh", nil)
			o.check(err)
		})
		args := []string{"apply", "--prune", "-f", path}
		if status := run(o.Context(), args, answer, &output, &output); status != 1 || !strings.Contains(output.String(), "has changed since you were asked") {
			t.Errorf("exit status %d:\n%s", status, &output)
		}
		o.ok("namespace list", "acme/prod", "acme/fresh")
		if status := run(o.Context(), args, slowYes(func() {}), &output, &output); status != 0 || !strings.Contains(output.String(), "deleted 2") {
			t.Errorf("exit status %d:\n%s", status, &output)
		}
	})
}

func TestAFaultAnywhereHasItsLineAndChangesNothing(t *testing.T) {
	sample, err := os.ReadFile("testdata/tenants.yaml")
	if err != nil {
		t.Fatal(err)
	}
	operate(t, 1, 1, func(o *operator) {
		before := o.ok("export")
		for _, c := range [][3]string{
			{"version: 1", "version: 2", "line 1: this release reads version 1"},
			{"retention.time: 30d", "retention.tme: 30d", `line 4: "retention.tme" is not a policy (did you mean retention.time?)`},
			{"10GiB", "10,5GiB", "line 5: quota.hot-storage cannot be"},
			{"public/default", "acme/nope", `line 10: namespace "acme/nope" does not exist`},
			{"ledger.max-age: 1h", "ledger.ack-quorum: 2", "line 9: cluster: ledger.ack-quorum=2 needs a number"},
			{"  acme:", "  ac_me:", `line 14: "ac_me" cannot be the name of a tenant`},
			{"quota.partitions: 500", "quota.namespaces: 1", "line 22: tenant acme would pass its quota.namespaces"},
			{"    namespaces:", "    namespace:", `line 17: "namespace" is not a key here (did you mean namespaces?)`},
			{"standard, payments", "standard, paymnts", `line 19: there is no template "paymnts" (did you mean payments?)`},
			{"topics.partitions: 6", "quota.partitions: 501", "line 21: quota.partitions cannot be 501"},
			{"topics.partitions: 6", "writes.paused: on", "line 21: writes.paused has no place in a file"},
			{"topics.partitions: 6", "topics.partitions:", "line 21: a value is missing"},
			{"topics.partitions: 6", "topics.partitions:6", "line 20: policies is a single value"},
			{"templates: [standard]", "retention.time: 1d", "line 23: \"retention.time\" is not a key here (a policy goes under policies)"},
			{"      staging:", "      Prod:", `line 22: "prod" is given twice, first on line 18`},
			{"admin: true", "password: secret", `line 26: "password" is not a key here`},
			{"staging: admin", "staging: boss", `line 31: "boss" is not a role`},
			{"staging: admin", "stageing: admin", "line 31: there will be no namespace acme/stageing (did you mean staging?)"},
			{"          prod: produce,consume\n", "", "line 28: acme/billing has no role in its home"},
			{"prefix: billing-", "prefix: acme/x", "line 33: prefix \"acme/x\" would never apply"},
			{"[0-9]+", "[0-9+", "line 35: pattern"},
			{"namespace: acme/staging", "namespace: acme/nope", "line 35: namespace \"acme/nope\" does not exist"},
			{"namespace: acme/staging", "exact: x", "line 35: a route has a namespace, and one of"},
		} {
			o.applies(strings.Replace(string(sample), c[0], c[1], 1), "", 1, c[2])
			o.wantExport(before)
		}
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "tenants:\n  acme:\n    policies:\n      retention.time: 010\n      placement.brokers: a,b\n"
	read := func(text string) admin.Layout {
		t.Helper()
		file, err := readLayoutFile(strings.NewReader(text))
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		return file.Layout
	}
	want := read(clean)
	if got := want.Tenants["acme"].Policies["retention.time"]; got != "010" {
		t.Fatalf("010 is read as %q", got)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, text := range []string{
		utf16, "\ufeff" + strings.ReplaceAll(clean, "\n", " \r\n\r\n# Note.\r\n"), "---\n" + clean + "...\n", clean + "---\n",
		"Tenants:\n  ACME:\n    Policies:\n      Retention: {Time: 010}\n      placement.brokers: [a, b]",
		"tenants:\n  acme:\n    policies:\n      <<: &base {retention.time: 1d, placement.brokers: 'a,b'}\n      retention.time: 010\n",
	} {
		if got := read(text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q is read as %+v", text, got)
		}
	}
}

func TestFilesBeyondTheLimits(t *testing.T) {
	bomb, indented := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n", ""
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
		indented += strings.Repeat(" ", i) + "a:\n"
	}
	for text, want := range map[string]string{
		"# Nothing.\n": "empty",
		strings.Repeat(" ", admin.MaxLayoutBytes+1): "larger than 4 MiB",
		strings.Repeat("[", 1000):                   "line 1: it is nested more than 16 deep",
		strings.Repeat("- ", 1000) + "x":            "line 1: it is nested more than 16 deep",
		indented:                                    "nested more than 16 deep",
		bomb:                                        "line 6: with its aliases",
		"tenants: &t\n  acme: *t\n":                 "line 2: the alias",
		"tenants:\n---\nroutes:\n":                  "line 3: a second document",
		"# A.\r\n# B.\r\ntenants:\r\n\tacme:\r\n":   "line 4:",
		"tenants:\n  acme:\n\tpolicies:\n":          "indent with spaces",
		"```yaml\ntenants:\n```\n":                  "remove the Markdown fence",
		"tenants:\n\u00a0 acme:\n":                  "line 2: there is a no-break space",
	} {
		if _, err := readLayoutFile(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzLayoutFile(f *testing.F) {
	sample, _ := os.ReadFile("testdata/tenants.yaml")
	f.Add(string(sample))
	f.Add("a: &a {b: |\n  c\n}\n<<: [*a]\n? x\n: !!str y\n")
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := readLayoutFile(strings.NewReader(text)); file == nil && err == nil {
			t.Error("no layout and no error")
		}
	})
}

func TestPauseAndResume(t *testing.T) {
	operate(t, 2, 1, func(o *operator) {
		paused := func() bool {
			n, err := o.brokers[1].Tenancy.Lookup("acme/prod")
			o.check(err)
			return n.Policy.Paused
		}
		if o.ok("namespace pause acme/prod", "paused acme/prod"); !paused() {
			t.Error("another broker does not know of the pause")
		}
		o.ok("tenant set acme writes.paused=on")
		o.ok("namespace resume acme/prod", "stays paused with its tenant")
		if o.ok("tenant unset acme writes.paused"); paused() {
			t.Error("it is still paused")
		}
		o.fails("namespace pause acme/nope", "does not exist")
	})
}

func TestDeleteWaitsAndNamesAnAbsentBookie(t *testing.T) {
	operate(t, 1, 3, func(o *operator) {
		o.ok("namespace set acme/prod offload.store=local")
		o.produce("orders", 40)
		o.ok("offload run acme/prod")
		o.produce("orders", 10)
		o.cluster.Bookies[0].SetDown(true)
		o.cluster.Bookies[1].SetDown(true)
		o.fails("namespace delete acme/prod --wait --yes --timeout 30s", "remains 1 partition still to be removed", "the same command waits again")
		o.cluster.Bookies[1].SetDown(false)
		o.ok("namespace delete acme/prod --wait", "was deleted before", "gone topics", "gone objects in stores", "remains the bookie of node 101 is absent with 2 ledgers")
		o.cluster.Bookies[0].SetDown(false)
		time.Sleep(5 * time.Second)
		report := decoded[deleted](o, "tenant delete acme --wait")
		if len(report.Namespaces) != 1 || len(report.Namespaces[0].Gone) != 3 || len(o.cluster.Bookies[0].Ledgers()) > 0 {
			t.Errorf("the report is %+v, and the bookie holds %v", report, o.cluster.Bookies[0].Ledgers())
		}
		o.fails("namespace delete acme/never --wait", "does not exist")
	})
}

func TestTheOperatorIsToldOfAnEmptyPool(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.ok("namespace set acme/prod placement.brokers=gold placement.bookies=gold,shared",
			"acme/prod: pool gold has 0 brokers up, of the 1 needed, so no partition is served and clients retry: start a broker with --pool gold")
		o.ok("namespace get acme/prod", "pool gold has 0 bookies up, of the 1 needed, so the fallback shared is in use")
		if stdout, stderr, _ := o.exec("cluster status"); !strings.Contains(stdout+stderr, "pool gold has 0 brokers") {
			t.Errorf("the status is:\n%s%s", stdout, stderr)
		}
	})
}
