package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
)

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, inner := range cmd.Commands() {
		eachCommand(inner, visit)
	}
}

var (
	exampleCall   = regexp.MustCompile(`(?m)(?:^|\| )\s*terrace ([^|<>#\n]*)`)
	otherStyleKey = regexp.MustCompile(`"[\w-]*[A-Z-][\w-]*":`)
	shellWord     = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|\$\([^)]*\)|[^\s'"])+`)
)

// exampleCalls returns the arguments of each call of terrace in a command's examples.
func exampleCalls(cmd *cobra.Command) (calls [][]string) {
	for _, call := range exampleCall.FindAllStringSubmatch(strings.ReplaceAll(cmd.Example, "\\\n", ""), -1) {
		args := shellWord.FindAllString(call[1], -1)
		for i := range args {
			args[i] = strings.NewReplacer(`'`, "", `"`, "").Replace(args[i])
		}
		calls = append(calls, args)
	}
	return calls
}

func TestEveryHelpPageHasExamplesThatParse(t *testing.T) {
	eachCommand(newRootCommand(), func(cmd *cobra.Command) {
		page := mustRunOffline(t, append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
		if _, examples, _ := strings.Cut(page, "\nExamples:\n"); !strings.Contains(examples, cmd.CommandPath()) || len(exampleCalls(cmd)) == 0 {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
		for _, args := range exampleCalls(cmd) {
			called, rest, err := newRootCommand().Find(args)
			if err == nil {
				err = called.ParseFlags(rest)
			}
			if err == nil {
				err = called.ValidateArgs(called.Flags().Args())
			}
			if err != nil || called.HasSubCommands() {
				t.Errorf("the example %q of %s names no command, or is refused: %v", args, cmd.CommandPath(), err)
			}
		}
	})
}

// checkJSONEverywhere runs every command, by its first example unless that needs more than there is.
// Those that call the API get an empty reply from a stand-in, and so change nothing.
func checkJSONEverywhere(c terminal) {
	t := c.t
	t.Chdir(t.TempDir())
	c.admin("offload run acme/prod/orders")
	c.admin("meta backup real.backup")
	if os.Symlink(c.dataDir(), "data") != nil || os.WriteFile("tenants.yaml", []byte("tenants:\n  acme: {}\n"), 0o600) != nil {
		t.Fatal("the examples' files cannot be made")
	}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "null") }))
	defer api.Close()
	t.Setenv(serverVariable, api.URL)
	c.pipe("", "certs init")
	instead := map[string]string{
		"serve": "", "help": "", // They print only a log, and prose.
		"doctor":         strings.Join(c.args[1:], " "),
		"bench":          "latency --duration 1s --rate 20 --partitions 1 --client-id acme/prod/bench",
		"certs init":     "--dir other",
		"meta restore":   "real.backup --data-dir restored",
		"archive ls":     "data/archive",
		"archive verify": "data/archive",
		"archive cat":    "data/archive acme/prod/orders",
		"archive export": "data/archive acme/prod/orders --to exported",
		"geo remote add": "us --url http://" + c.addrs.HTTP,
	}
	eachCommand(newRootCommand(), func(cmd *cobra.Command) {
		name := strings.TrimPrefix(cmd.CommandPath(), "terrace ")
		rest, special := instead[name]
		if cmd.HasSubCommands() || special && rest == "" {
			return
		}
		args := exampleCalls(cmd)[0]
		if special {
			args = strings.Fields(name + " " + rest)
		}
		// Examples name hosts that are not the test's. The last flag wins.
		if args = append(args, "--server", api.URL); cmd.Flag(brokersFlag) != nil {
			args = append(args, "--brokers", c.addrs.Kafka)
		}
		if strings.HasPrefix(name, "archive ") && strings.Contains(words(args...), "s3://") {
			t.Errorf("terrace %s needs a case that reads no bucket", name)
			return
		}
		var out, errs strings.Builder
		run(t.Context(), append(args, "--output", "json"), strings.NewReader("a long password\n"), &out, &errs)
		decoder, value := json.NewDecoder(strings.NewReader(out.String())), any(nil)
		err := decoder.Decode(&value)
		for err == nil && decoder.More() {
			err = decoder.Decode(&value)
		}
		if err != nil {
			t.Errorf("terrace %s prints no JSON (%v):\n%s%s", args, err, out.String(), errs.String())
		}
		if key := otherStyleKey.FindString(out.String()); key != "" {
			t.Errorf("terrace %s has a key that is not in snake case: %s", args, key)
		}
	})
}

func TestLongWorkShowsProgress(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.serve("127.0.0.9:80", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(25 * time.Second)
			_, _ = io.WriteString(w, "[]")
		}))
		stdout, stderr, _ := o.exec("offload run acme/prod -o json --server 127.0.0.9:80")
		const doing = "s: waiting for http://127.0.0.9:80 to finish `terrace offload run`\n"
		if stdout != "[]\n" || stderr != "10"+doing+"20"+doing {
			o.Errorf("the output is %q, and the notes are %q", stdout, stderr)
		}
	})
}
