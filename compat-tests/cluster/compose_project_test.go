package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

// project stands in for a Docker engine. The host and each service get an address of their own in 127.0.0.0/8,
// which needs Linux, and so keep the ports that the file gives them.
type project struct {
	Services map[string]composeService

	dockerfile string
	host       string            // Stands for the host's 127.0.0.1.
	addrs      map[string]string // By service.
	volumes    string            // Holds a directory for each volume.
}

// composeService is a service as `docker-compose config` prints it.
type composeService struct {
	Build               *struct{}
	Image, User         string
	NetworkMode         string `json:"network_mode"`
	Entrypoint, Command []string
	Environment         map[string]string
	Healthcheck         struct{ Test []string }
	Volumes             []struct{ Type, Source, Target string }
	Ports               []struct {
		HostIP    string `json:"host_ip"`
		Published string
		Target    int
	}
}

func loadProject(t *testing.T) *project {
	root := harness.Root(t)
	dockerfile, err := os.ReadFile(filepath.Join(root, "Dockerfile"))
	harness.Check(t, "reading the Dockerfile", err)
	network := fmt.Sprintf("127.%d.%d.", 1+rand.IntN(254), rand.IntN(256))
	p := &project{dockerfile: string(dockerfile), host: network + "1", addrs: map[string]string{}, volumes: harness.TempDir(t)}
	config := harness.Command{
		Path: harness.Tool(t, "docker-compose/bin/docker-compose"),
		Args: []string{"--file", filepath.Join(root, "docker-compose.yml"), "config", "--format", "json"},
	}
	harness.Check(t, "parsing the configuration", json.Unmarshal([]byte(config.Run(t)), p))
	for i, name := range slices.Sorted(maps.Keys(p.Services)) {
		p.addrs[name] = fmt.Sprint(network, i+2)
		for _, volume := range p.Services[name].Volumes {
			if volume.Type == "volume" {
				harness.Check(t, "making a volume", os.MkdirAll(filepath.Join(p.volumes, volume.Source), 0o750))
			}
		}
	}
	return p
}

// instruction returns what the pattern's group matches in the Dockerfile, at its last match.
func (p *project) instruction(t *testing.T, pattern string) string {
	t.Helper()
	matches := regexp.MustCompile(pattern).FindAllStringSubmatch(p.dockerfile, -1)
	if matches == nil {
		t.Fatalf("the Dockerfile has no %s", pattern)
	}
	return matches[len(matches)-1][1]
}

// translate replaces the addresses and mount points in text, as a service sees them, with their stand-ins.
func (p *project) translate(name, text string) string {
	pairs := []string{"advertise=127.0.0.1:", "advertise=" + p.host + ":", "127.0.0.1", p.addrs[name], "0.0.0.0", p.addrs[name]}
	for other, addr := range p.addrs {
		pairs = append(pairs, other+":", addr+":")
	}
	for _, volume := range p.Services[name].Volumes {
		if volume.Type == "volume" {
			volume.Source = filepath.Join(p.volumes, volume.Source)
		}
		pairs = append(pairs, volume.Target, volume.Source)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// command returns what a service's container runs.
func (p *project) command(t *testing.T, name string) harness.Command {
	service := p.Services[name]
	entrypoint := service.Entrypoint
	switch {
	case entrypoint != nil:
	case service.Build != nil:
		harness.Check(t, "parsing ENTRYPOINT", json.Unmarshal([]byte(p.instruction(t, `(?m)^ENTRYPOINT (.*)`)), &entrypoint))
	case strings.HasPrefix(service.Image, "chrislusf/seaweedfs:"):
		return p.exec(t, name, slices.Concat([]string{harness.Tool(t, "docker-compose/bin/weed")}, service.Command, ownSockets(t)))
	default:
		t.Fatalf("no program stands in for the image %s", service.Image)
	}
	return p.exec(t, name, slices.Concat(entrypoint, service.Command))
}

// ownSockets returns flags that keep SeaweedFS apart from any other on this machine. Its inner servers talk through
// sockets in /tmp, which are named after their gRPC ports.
func ownSockets(t *testing.T) []string {
	dir := harness.TempDir(t)
	flags := []string{"-filer.localSocket=" + dir + "/filer", "-s3.localSocket=" + dir + "/s3"}
	for _, server := range []string{"master", "volume", "filer", "s3"} {
		_, port, _ := strings.Cut(harness.FreeAddr(t), ":")
		flags = append(flags, "-"+server+".port.grpc="+port)
		t.Cleanup(func() { os.Remove("/tmp/seaweedfs-" + server + "-grpc-" + port + ".sock") })
	}
	return flags
}

// exec returns a command that runs in a service's environment, with the binary under test on its PATH.
func (p *project) exec(t *testing.T, name string, argv []string) harness.Command {
	bin := harness.TempDir(t)
	harness.Check(t, "linking the binary", os.Symlink(harness.Binary(t), filepath.Join(bin, "terrace")))
	command := harness.Command{Path: argv[0], Dir: bin, Env: []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "no_proxy=*"}}
	if command.Path == "terrace" {
		command.Path = harness.Binary(t)
	}
	for _, arg := range argv[1:] {
		command.Args = append(command.Args, p.translate(name, arg))
	}
	for key, value := range p.Services[name].Environment {
		command.Env = append(command.Env, key+"="+p.translate(name, value))
	}
	return command
}

// up starts services, which run until t ends, and waits for their health checks to pass.
func (p *project) up(t *testing.T, names []string) {
	for _, name := range names {
		command, exited := p.command(t, name), make(chan struct{})
		command.Timeout = transferTimeout
		var err error
		go func() {
			defer close(exited)
			if _, err = command.Output(t.Context()); t.Context().Err() == nil {
				t.Errorf("%s exited by itself", name)
			}
		}()
		t.Cleanup(func() {
			if <-exited; t.Failed() {
				t.Logf("%s: %v", name, err)
			}
		})
	}
	for _, name := range names {
		test := p.Services[name].Healthcheck.Test
		if len(test) < 2 || test[0] != "CMD" {
			t.Fatalf("%s has the health check %q, want CMD and a program", name, test)
		}
		check := p.exec(t, name, test[1:])
		harness.Eventually(t, name+" to be healthy", func(ctx context.Context) error {
			if t.Failed() {
				t.FailNow()
			}
			_, err := check.Output(ctx)
			return err
		})
	}
}

// publish forwards a service's published ports from the host's address, until t ends.
func (p *project) publish(t *testing.T, name string) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, port := range p.Services[name].Ports {
		listener, err := net.Listen("tcp", net.JoinHostPort(p.host, port.Published))
		harness.Check(t, "publishing a port of "+name, err)
		t.Cleanup(func() { listener.Close() })
		running.Go(func() {
			for {
				client, err := listener.Accept()
				if err != nil {
					return
				}
				running.Go(func() { forward(t.Context(), client, fmt.Sprint(p.addrs[name], ":", port.Target)) })
			}
		})
	}
}

func forward(ctx context.Context, client net.Conn, addr string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return
	}
	hangUp := func() {
		client.Close()
		server.Close()
	}
	defer context.AfterFunc(ctx, hangUp)()
	var copies sync.WaitGroup
	for to, from := range map[net.Conn]net.Conn{client: server, server: client} {
		copies.Go(func() {
			defer hangUp()
			_, _ = io.Copy(to, from)
		})
	}
	copies.Wait()
}
