package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/terrace/terrace/compat-tests/harness"
)

type probe struct {
	Get struct {
		Path, Scheme string
		Port         int
	} `yaml:"httpGet"`
}

type container struct {
	Args []string
	Env  []struct {
		Name, Value string
		From        struct {
			Field struct {
				Path string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
		} `yaml:"valueFrom"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Startup   probe `yaml:"startupProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

type statefulSet struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		Service  string `yaml:"serviceName"`
		Replicas int
		Ordinals struct{ Start int }
		Template struct {
			Spec struct {
				Containers []container
				Volumes    []struct {
					Name   string
					Secret struct{ Items []struct{ Key, Path string } }
				}
			}
		}
		Claims []struct{ Metadata struct{ Name string } } `yaml:"volumeClaimTemplates"`
	}
}

func loadStatefulSet(t *testing.T) (set statefulSet) {
	decoder := yaml.NewDecoder(strings.NewReader(read(t, "deploy/kubernetes/terrace.yaml")))
	for set.Kind != "StatefulSet" {
		set = statefulSet{}
		harness.Check(t, "finding the StatefulSet", decoder.Decode(&set))
	}
	if err := decoder.Decode(new(any)); !errors.Is(err, io.EOF) {
		t.Fatalf("something follows the StatefulSet: %v", err)
	}
	return set
}

// pods stands in for a kubelet. Each pod gets an address of its own in 127.0.0.0/8, which needs Linux, and a directory.
type pods struct {
	statefulSet
	network, root string
	certs         *harness.Certs
}

func (p *pods) addr(ordinal int) string { return fmt.Sprint(p.network, ordinal) }

func (p *pods) dir(ordinal int) string { return fmt.Sprint(p.root, "/", ordinal) }

// command is what a pod's container runs, with its names and mount points replaced.
func (p *pods) command(t *testing.T, ordinal int) harness.Command {
	c := p.Spec.Template.Spec.Containers[0]
	standIns := []string{"0.0.0.0", p.addr(ordinal)}
	for i := range p.Spec.Replicas {
		other := p.Spec.Ordinals.Start + i
		standIns = append(standIns, fmt.Sprintf("%s-%d.%s.streams.svc", p.Metadata.Name, other, p.Spec.Service), p.addr(other))
	}
	for _, mount := range c.Mounts {
		standIns = append(standIns, mount.Path, p.dir(ordinal)+"/"+mount.Name)
	}
	fields := map[string]string{"metadata.namespace": "streams", "metadata.labels['apps.kubernetes.io/pod-index']": fmt.Sprint(ordinal)}
	command, earlier := harness.Command{Path: harness.Binary(t), Args: c.Args}, []string{}
	help := harness.Command{Path: command.Path, Args: []string{"serve", "--help"}}.Run(t)
	for _, variable := range c.Env {
		value := strings.NewReplacer(earlier...).Replace(variable.Value) + fields[variable.From.Field.Path]
		earlier = append(earlier, "$("+variable.Name+")", value)
		flag, ours := strings.CutPrefix(variable.Name, "TERRACE_")
		if !ours {
			continue
		}
		if flag = " --" + strings.ToLower(strings.ReplaceAll(flag, "_", "-")) + " "; !strings.Contains(help, "  "+flag) {
			t.Fatalf("%s is no flag of terrace serve, which would ignore it", variable.Name)
		}
		if value = strings.NewReplacer(standIns...).Replace(value); regexp.MustCompile(`\$\(|\.svc|^/(var|etc)/`).MatchString(strings.TrimPrefix(value, p.root)) {
			t.Fatalf("%s=%s names something that the manifests do not have", variable.Name, value)
		}
		command.Env = append(command.Env, variable.Name+"="+value)
	}
	return command
}

// mountSecret lays out the keys that docs/install.md puts in the secret.
func (p *pods) mountSecret(t *testing.T, ordinal int) {
	for _, volume := range p.Spec.Template.Spec.Volumes {
		for _, item := range volume.Secret.Items {
			source := regexp.MustCompile(`--from-file=` + regexp.QuoteMeta(item.Key) + `=certs/(\S+)`).FindStringSubmatch(read(t, "docs/install.md"))
			if source == nil {
				t.Fatalf("docs/install.md does not put %s in the secret", item.Key)
			}
			text, err := os.ReadFile(filepath.Join(p.certs.Root, source[1]))
			harness.Check(t, "reading a certificate", err)
			write(t, filepath.Join(p.dir(ordinal), volume.Name, item.Path), string(text))
		}
	}
}

// TestKubernetes runs the StatefulSet's containers as processes.
func TestKubernetes(t *testing.T) {
	p := &pods{loadStatefulSet(t), fmt.Sprintf("127.%d.%d.", 1+rand.IntN(254), rand.IntN(256)), harness.TempDir(t), &harness.Certs{Root: harness.TempDir(t)}}
	p.certs.Run(t, "init", "--node", "1="+p.addr(1), "--node", "2="+p.addr(2), "--node", "3="+p.addr(3))
	first, end := p.Spec.Ordinals.Start, p.Spec.Ordinals.Start+p.Spec.Replicas
	for ordinal := first; ordinal < end; ordinal++ {
		p.mountSecret(t, ordinal)
		harness.NewProcess(t, fmt.Sprint("pod-", ordinal), p.command(t, ordinal), "").Launch(t)
	}
	c, client := p.Spec.Template.Spec.Containers[0], p.certs.HTTPClient(t, "")
	for ordinal := first; ordinal < end; ordinal++ {
		for _, check := range []probe{c.Startup, c.Liveness, c.Readiness} {
			url := fmt.Sprintf("%s://%s:%d%s", strings.ToLower(check.Get.Scheme), p.addr(ordinal), check.Get.Port, check.Get.Path)
			harness.Eventually(t, url, func(context.Context) error {
				response, err := client.Get(url)
				if err == nil && (response.Body.Close() != nil || response.StatusCode != http.StatusOK) {
					return errors.New(response.Status)
				}
				return err
			})
		}
	}

	terrace := func(line string) string {
		return harness.Command{Path: harness.Binary(t), Args: strings.Fields(line), Env: []string{
			"TERRACE_SERVER=" + p.addr(1) + ":9680", "TERRACE_BROKERS=" + p.addr(2) + ":9092", "TERRACE_CERTS_DIR=" + p.certs.OperatorDir(), "no_proxy=*",
		}}.Run(t)
	}
	terrace("tenant create acme")
	terrace("namespace create acme/prod topics.partitions=3")
	for partition := range 3 {
		terrace(fmt.Sprint("produce acme/prod/orders hello --partition ", partition))
	}
	if got := terrace("consume acme/prod/orders"); got != "hello\nhello\nhello\n" {
		t.Errorf("the topic has %q", got)
	}
	for _, claim := range p.Spec.Claims {
		if files, _ := os.ReadDir(p.dir(first) + "/" + claim.Metadata.Name); len(files) == 0 || len(p.Spec.Claims) != 3 {
			t.Errorf("the volume %s is unused, or the data, the journal and the ledgers do not have one each", claim.Metadata.Name)
		}
	}
	doctor := p.command(t, first)
	doctor.Args = []string{"doctor", "--operator-certs", p.certs.OperatorDir(), "--server", p.addr(first) + ":9680"}
	doctor.Env = append(doctor.Env, "no_proxy=*")
	if report := doctor.Run(t); !strings.Contains(report, "every namespace has a bound") {
		t.Errorf("the doctor, in a pod:\n%s", report)
	}
}
