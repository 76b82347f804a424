package deploy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/terrace/terrace/compat-tests/harness"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(t), path))
	harness.Check(t, "reading "+path, err)
	return string(text)
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	harness.Check(t, "writing "+path, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
	return path
}

type rule struct {
	Alert, Expr string
	Annotations map[string]string
}

func rules(t *testing.T) (all []rule) {
	var file struct{ Groups []struct{ Rules []rule } }
	harness.Check(t, "parsing the rules", yaml.Unmarshal([]byte(read(t, "deploy/prometheus/rules.yml")), &file))
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	if len(all) == 0 {
		t.Fatal("there are no rules")
	}
	return all
}

func TestEachAlertIsTestedAndHasARunbook(t *testing.T) {
	for _, args := range [][]string{{"check", "config", "prometheus.yml"}, {"test", "rules", "rules_test.yml"}} {
		harness.Command{Path: harness.Tool(t, "prometheus/usr/bin/promtool"), Args: args, Dir: harness.Root(t) + "/deploy/prometheus"}.Run(t)
	}
	tests, runbooks := read(t, "deploy/prometheus/rules_test.yml"), read(t, "docs/alerts.md")
	for _, r := range rules(t) {
		if !strings.Contains(tests, "- alertname: "+r.Alert+"\n") {
			t.Errorf("%s has no test in which it fires", r.Alert)
		}
		if !strings.HasSuffix(r.Annotations["runbook_url"], "/docs/alerts.md#"+strings.ToLower(r.Alert)) || !strings.Contains(runbooks, "\n### "+r.Alert+"\n") {
			t.Errorf("%s is not linked to a runbook of its name", r.Alert)
		}
	}
}

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	harness.Check(t, "parsing the dashboard", json.Unmarshal([]byte(read(t, "deploy/grafana/dashboard.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$job", "terrace", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

// selector matches a metric with its labels. Of PromQL's functions, only those before a bracket look like one.
var selector = regexp.MustCompile(`\b(?:up\b|[a-z]+(?:_[a-z]+)+)(?:\{[^}]*\}|\(?)`)

// TestMetricsUnderPrometheus scrapes a node with certificates and 1,000 namespaces, and a cluster that replicates.
func TestMetricsUnderPrometheus(t *testing.T) {
	secure := harness.StartTerrace(t, harness.Layout{Roles: []string{""}, Secure: true})
	eu := startReplicating(t)
	p := startPrometheus(t, secure, eu)
	addNamespaces(t, secure)
	holdNamespace(t, secure)

	queries := dashboardQueries(t)
	for _, query := range queries {
		p.await(t, query, func(float64) bool { return true })
	}
	for _, r := range rules(t) {
		queries = append(queries, r.Expr)
	}
	for _, named := range selector.FindAllString(strings.Join(queries, "\n"), -1) {
		if !strings.HasSuffix(named, "(") {
			p.await(t, "count("+named+")", func(series float64) bool { return series > 0 })
		}
	}
	for _, alert := range []string{"TerraceQuotaNearlyUsed", "TerraceNamespaceBlocked"} {
		p.await(t, `count(ALERTS{alertname="`+alert+`", tenant="zeta", namespace="full"})`, func(alerts float64) bool { return alerts == 1 })
	}
	p.await(t, "sum(prometheus_rule_evaluation_failures_total)", func(failures float64) bool { return failures == 0 })

	const maxSeries = 2000 // Each idle namespace alone would have two.
	node := `{instance="` + secure.Nodes[0].HTTPAddr + `"}`
	p.await(t, "terrace_usage_omitted_namespaces"+node, func(omitted float64) bool { return omitted >= 600 })
	p.await(t, "max_over_time(scrape_samples_scraped"+node+"[10m])", func(series float64) bool { return series < maxSeries })
}

func startReplicating(t *testing.T) *harness.Cluster {
	start := func(name string) *harness.Cluster {
		return harness.StartTerrace(t, harness.Layout{Roles: []string{""}, Flags: []string{"--cluster-name", name}})
	}
	clusters := map[string]*harness.Cluster{"eu": start("eu"), "us": start("us")}
	for name, other := range map[string]string{"eu": "us", "us": "eu"} {
		clusters[name].Admin(t, "geo", "remote", "add", other, "--url", clusters[other].Nodes[0].URL())
		clusters[name].Admin(t, "tenant", "create", "acme", "geo.allowed-clusters=eu,us")
	}
	eu := clusters["eu"]
	eu.Admin(t, "namespace", "create", "acme/prod", "geo.clusters=eu,us")
	eu.Admin(t, "produce", "acme/prod/orders", "hello", "--brokers", eu.Seeds()[0])
	return eu
}

func addNamespaces(t *testing.T, c *harness.Cluster) {
	layout := "tenants:\n"
	for tenant := range 125 {
		layout += fmt.Sprintf("  t%d:\n    namespaces: {a: {}, b: {}, c: {}, d: {}, e: {}, f: {}, g: {}, h: {}}\n", tenant)
	}
	c.Admin(t, "apply", "-f", write(t, t.TempDir()+"/tenants.yaml", layout))
}

// holdNamespace gives zeta/full, whose name is the last, a backlog and more than its quota.
func holdNamespace(t *testing.T, c *harness.Cluster) {
	c.CreateNamespace(t, "zeta/full", "offload.store=local")
	for range 2 {
		c.Admin(t, "produce", "zeta/full/orders", "an order", "--brokers", c.Seeds()[0])
	}
	c.Admin(t, "consume", "zeta/full/orders", "--group", "billing", "--count", "1", "--brokers", c.Seeds()[0])
	c.SetPolicies(t, "zeta/full", "quota.backlog=10")
}

type prometheus struct{ url string }

func startPrometheus(t *testing.T, secure, plain *harness.Cluster) prometheus {
	const config = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: secure
    scheme: https
    tls_config: {ca_file: %[2]s/ca.crt, cert_file: %[2]s/tls.crt, key_file: %[2]s/tls.key}
    static_configs: [{targets: [%[3]q], labels: {job: terrace}}]
  - {job_name: terrace, static_configs: [{targets: [%[4]q]}]}
  - {job_name: prometheus, static_configs: [{targets: [%[5]q]}]}
`
	dir, addr := harness.TempDir(t), harness.FreeAddr(t)
	file := write(t, dir+"/prometheus.yml", fmt.Sprintf(config,
		harness.Root(t)+"/deploy/prometheus/rules.yml", secure.Certs.OperatorDir(), secure.Nodes[0].HTTPAddr, plain.Nodes[0].HTTPAddr, addr))
	harness.NewProcess(t, "prometheus", harness.Command{
		Path: harness.Tool(t, "prometheus/usr/bin/prometheus"),
		Args: []string{"--config.file", file, "--storage.tsdb.path", dir + "/data", "--web.listen-address", addr},
	}, "http://"+addr+"/-/ready").Start(t)
	return prometheus{"http://" + addr}
}

// await repeats a query until it has a result that is good.
func (p prometheus) await(t *testing.T, query string, good func(float64) bool) {
	t.Helper()
	harness.Eventually(t, query, func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url+"/api/v1/query?query="+url.QueryEscape(query), nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		type sample struct{ Value [2]any }
		var reply struct {
			Error string
			Data  struct{ Result []sample }
		}
		if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
			return err
		}
		if !slices.ContainsFunc(reply.Data.Result, func(s sample) bool {
			value, err := strconv.ParseFloat(fmt.Sprint(s.Value[1]), 64)
			return err == nil && good(value)
		}) {
			return fmt.Errorf("the answer is %+v", reply)
		}
		return nil
	})
}
