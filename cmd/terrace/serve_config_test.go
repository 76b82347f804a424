package main

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/terrace/terrace/internal/node"
)

func resolveServe(t *testing.T, file string, args ...string) (node.Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "terrace.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	var f serveFlags
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	f.define(flags)
	if err := flags.Parse(append(args, "--config", path)); err != nil {
		t.Fatal(err)
	}
	err := f.resolve(flags)
	return f.config, err
}

func TestServeFlagsWinOverVariablesOverTheFile(t *testing.T) {
	t.Setenv("TERRACE_RACK", "variable")
	t.Setenv("TERRACE_POOL", "variable")
	t.Setenv("TERRACE_LISTENER", "a=127.0.0.1:1,advertise=a:1; b=127.0.0.1:2")
	got, err := resolveServe(t, "rack: file\npool: file\ncluster-name: file\nlistener: c=127.0.0.1:3\n", "--rack", "flag")
	if err != nil || got.Rack != "flag" || got.Pool != "variable" || got.ClusterName != "file" {
		t.Errorf("got %+v, %v", got, err)
	}
	want := []node.Listener{{Name: "a", Addr: "127.0.0.1:1", Advertise: "a:1"}, {Name: "b", Addr: "127.0.0.1:2"}}
	if !reflect.DeepEqual(got.Kafka[1:], want) {
		t.Errorf("got listeners %+v, want %+v", got.Kafka[1:], want)
	}
}

func TestServeConfigFileAsPeopleSaveIt(t *testing.T) {
	const clean = "node-id: 2\nrack: 010\nroles: [broker, bookie]\nledger-dir:\n  - /a\n  - /b\nmemory-limit: 1 GiB\nallow-plaintext: true\n"
	want, err := resolveServe(t, clean)
	if err != nil || want.NodeID != 2 || want.Rack != "010" || want.Roles.Meta || len(want.LedgerDirs) != 2 ||
		want.MemoryLimitBytes != 1<<30 || !want.AllowPlaintext {
		t.Fatalf("got %+v, %v", want, err)
	}
	for name, file := range map[string]string{
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines":    "---\n\n# A comment.\n" + strings.ReplaceAll(clean, "\n", "\n\n") + "pool:\n",
		"other spelling": strings.NewReplacer("node-id", "Node_ID", "[broker, bookie]", "Broker, BOOKIE", "true", "yes").Replace(clean),
	} {
		if got, err := resolveServe(t, file); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	for file, want := range map[string]string{
		"node-di: 2":                    `key "node-di": no such setting`,
		"rack: a\nRack: b":              "twice",
		"rack:\u00a0a\npool: b":         "line 1 has a no-break space",
		"rack: [a, b]":                  "one value",
		"rack: a\n---\npool: b":         "one document",
		"memory-limit: lots":            "write a size",
		"rack: {a: b}":                  "a value or a list",
		strings.Repeat("#", 70<<10):     "larger than",
		"a: " + strings.Repeat("[", 99): "terrace.yaml",
	} {
		if _, err := resolveServe(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", file, err, want)
		}
	}
}

func TestServeNamesTheWrongFlag(t *testing.T) {
	for line, want := range map[string]string{
		"--roles broker,cook":                       `unknown role "cook"`,
		"--roles broker":                            "needs --join, --meta-cluster or --etcd",
		"--kafka-addr 9092":                         `--kafka-addr "9092": write host:port`,
		"--kafka-addr 0.0.0.0:0":                    "--allow-anonymous and --allow-plaintext",
		"--http-addr :0 --allow-anonymous":          "add --allow-plaintext",
		"--kafka-advertise 0.0.0.0:9092":            "cannot connect",
		"--listener 127.0.0.1:1":                    "name=host:port",
		"--listener a=127.0.0.1:1,tls":              "tls needs --certs-dir",
		"--listener a=127.0.0.1:1,tls=false":        "takes no value",
		"--listener a=127.0.0.1:1,auth,plain":       "neither tls nor auth",
		"--certs-dir no-such-directory":             "certs/nodes/1",
		"--session-lifetime 5":                      "with its unit",
		"--listener default=127.0.0.1:1":            "another listener has that name",
		"--join 127.0.0.1:1":                        "needs --node-id",
		"--node-id 1 --join a:1 --etcd b:1":         "only one of",
		"--node-id 1 --etcd b:1 --roles meta":       "in place of the meta role",
		"--node-id 1 --meta-cluster 127.0.0.1:2380": "NODE=HOST:PORT",
		"--memory-limit 1MiB":                       "at least 64MiB",
		"--log-level loud":                          "choose debug",
		"--repair-delay 5":                          "with its unit",
	} {
		args := slices.Concat([]string{"serve"}, newServed(t, 1).args[3:], strings.Fields(line))
		if _, stderr, status := runOffline(t, args...); status == 0 || !strings.Contains(stderr, want) {
			t.Errorf("%s: got status %d and %q, want %q", line, status, stderr, want)
		}
	}
}
