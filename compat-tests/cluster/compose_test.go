package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/terrace/terrace/compat-tests/harness"
)

var composeNodes = []string{"terrace-1", "terrace-2", "terrace-3"}

// TestCompose checks docker-compose.yml with no Docker engine, by running its commands as processes.
func TestCompose(t *testing.T) {
	const namespace, clientID = "acme/prod", "acme/prod/demo"
	p := loadProject(t)
	checkIsolation(t, p)
	for name := range p.Services {
		p.publish(t, name)
	}
	p.up(t, append([]string{"s3"}, composeNodes...))
	p.command(t, "setup").Run(t)

	fromHost := func(args ...string) string {
		return harness.Command{Path: harness.Binary(t), Args: append(args, "--server", "http://"+p.host+":9680")}.Run(t)
	}
	fromHost("namespace", "set", namespace, "offload.deletion-lag=77m")
	p.command(t, "setup").Run(t)
	if policies := fromHost("namespace", "get", namespace); !regexp.MustCompile(`77m|1h17m`).MatchString(policies) {
		t.Errorf("a second setup undid a change:\n%s", policies)
	}

	var inside []string
	for _, name := range composeNodes {
		inside = append(inside, p.addrs[name]+":9092")
	}
	outside := []string{p.host + ":19092", p.host + ":29092", p.host + ":39092"}
	expectBrokers(t, inside, clientID)
	expectBrokers(t, outside, clientID)

	harness.CreateTopic(t, harness.Client(t, outside, clientID), "orders", len(composeNodes), nil)
	topic := &lineTopic{clientID: clientID, name: "orders", sent: make([][][]byte, len(composeNodes))}
	for _, topic.seeds = range [][]string{inside, outside} {
		topic.send(t, randomTexts(len(composeNodes), 100))
	}
	fromHost("offload", "run", "--free", namespace)
	archive := harness.Command{
		Path: harness.Binary(t),
		Args: []string{"archive", "cat", "--endpoint", "http://" + p.host + ":8333", "s3://archive/terrace", namespace + "/orders"},
		Env:  p.command(t, "setup").Env,
	}
	expectText(t, "the bucket", archive.Run(t), topic.text())
	for group, seeds := range map[string][]string{"containers": inside, "host": outside} {
		topic.seeds = seeds
		topic.readAll(t, group)
	}

	checkVolumesAreUsed(t, p)
	checkScrapeTargets(t, p)
	checkMonitoring(t, p)
}

// checkIsolation wants ports on the host's loopback alone, no shared volume, and a user who is not root and who
// owns what the image mounts volumes on.
func checkIsolation(t *testing.T, p *project) {
	user, _, _ := strings.Cut(p.instruction(t, `(?m)^USER (.*)`), ":")
	if !regexp.MustCompile(`^[1-9][0-9]*$`).MatchString(user) {
		t.Errorf("the image's user is %q, want a number other than root's", user)
	}
	owned := strings.Fields(p.instruction(t, `install -d -o `+user+` (.*)`))
	mounted := map[string]bool{}
	for name, service := range p.Services {
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s publishes port %s on %q", name, port.Published, port.HostIP)
			}
			// As processes, a container's loopback and wildcard addresses are one. Docker forwards only to the latter.
			if settings := fmt.Sprint(service.Command, service.Environment); service.Build != nil &&
				!strings.Contains(settings, fmt.Sprint("0.0.0.0:", port.Target)) {
				t.Errorf("%s publishes port %d, and does not listen on 0.0.0.0 there", name, port.Target)
			}
		}
		if service.User != "" || service.NetworkMode != "" {
			t.Errorf("%s sets its own user or network mode", name)
		}
		for _, volume := range service.Volumes {
			if mounted[volume.Source] {
				t.Errorf("%s is mounted twice", volume.Source)
			}
			mounted[volume.Source] = true
			if service.Build != nil && volume.Type == "volume" && !slices.Contains(owned, volume.Target) {
				t.Errorf("%s: a fresh volume on %s would belong to root", name, volume.Target)
			}
		}
	}
}

// expectBrokers wants each broker to advertise, to a client of one listener, exactly that listener's addresses.
func expectBrokers(t *testing.T, addrs []string, clientID string) {
	t.Helper()
	for _, seed := range addrs {
		admin := kadm.NewClient(harness.Client(t, []string{seed}, clientID))
		harness.Eventually(t, "the brokers behind "+seed, func(ctx context.Context) error {
			brokers, err := admin.ListBrokers(ctx)
			var got []string
			for _, broker := range brokers {
				got = append(got, fmt.Sprint(broker.Host, ":", broker.Port))
			}
			if err == nil && !slices.Equal(got, addrs) {
				err = fmt.Errorf("got %v, want %v", got, addrs)
			}
			return err
		})
	}
}

func checkVolumesAreUsed(t *testing.T, p *project) {
	for _, name := range composeNodes {
		used := map[string]bool{}
		for _, variable := range []string{"TERRACE_DATA_DIR", "TERRACE_JOURNAL_DIR", "TERRACE_LEDGER_DIR"} {
			dir := p.translate(name, p.Services[name].Environment[variable])
			if files, _ := os.ReadDir(dir); filepath.Dir(dir) != p.volumes || used[dir] || len(files) == 0 {
				t.Errorf("%s: %s is not a volume of its own with files in it: %s", name, variable, dir)
			}
			used[dir] = true
		}
	}
}

func checkScrapeTargets(t *testing.T, p *project) {
	config, err := os.ReadFile(p.translate("prometheus", "/etc/prometheus/prometheus.yml"))
	harness.Check(t, "reading Prometheus's configuration", err)
	var scraped []string
	targets := regexp.MustCompile(`"(([\w-]+):\d+)"`).FindAllStringSubmatch(string(config), -1)
	for _, target := range targets {
		scraped = append(scraped, target[2])
	}
	if !slices.Equal(scraped, composeNodes) {
		t.Fatalf("Prometheus scrapes %v, want %v", scraped, composeNodes)
	}
	for _, target := range targets {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+p.translate("prometheus", target[1])+"/metrics", nil)
		harness.Check(t, "making a request", err)
		response, err := (&http.Client{Timeout: harness.Patience}).Do(request)
		harness.Check(t, "scraping "+target[1], err)
		metrics, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err != nil || !strings.Contains(string(metrics), "\nterrace_bookie_free_bytes") {
			t.Errorf("%s answers %s (%v), without a bookie's metrics", target[1], response.Status, err)
		}
	}
}

// checkMonitoring follows Prometheus's configuration to its rules, and Grafana's to its dashboard and to Prometheus.
func checkMonitoring(t *testing.T, p *project) {
	const provisioning = "/etc/grafana/provisioning/"
	grafana := p.Services["grafana"].Environment
	dashboard := grafana["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
	for _, file := range [][3]string{
		{"prometheus", "/etc/prometheus/prometheus.yml", "rule_files:\n  - rules.yml\n"},
		{"prometheus", "/etc/prometheus/rules.yml", "- alert: "},
		{"grafana", provisioning + "datasources/prometheus.yml", "url: http://prometheus:9090\n"},
		{"grafana", provisioning + "dashboards/terrace.yml", "path: " + filepath.Dir(dashboard) + "}"},
		{"grafana", dashboard, `"panels"`},
	} {
		if text, err := os.ReadFile(p.translate(file[0], file[1])); !strings.Contains(string(text), file[2]) {
			t.Errorf("%s has no %q in %s (%v)", file[0], file[2], file[1], err)
		}
	}
	for _, call := range []string{"REPORTING_ENABLED", "CHECK_FOR_UPDATES", "CHECK_FOR_PLUGIN_UPDATES"} {
		if grafana["GF_ANALYTICS_"+call] != "false" {
			t.Errorf("GF_ANALYTICS_%s is not off", call)
		}
	}
}
