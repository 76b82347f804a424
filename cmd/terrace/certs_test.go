package main

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	stdlog "log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/certs/certstest"
)

func TestCertsCommands(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "certs")
	args := func(line string) []string { return append(strings.Fields("certs -o json "+line), "--dir", dir) }
	for _, step := range []struct{ line, holders, failure string }{
		{line: "issue --node 2", failure: "holds no authority"},
		{line: "init --node 1=a.example:9092", failure: "without a port"},
		{line: "init --node a.example", failure: "a number"},
		{line: "init --certs-dir elsewhere", failure: "with --dir"},
		{line: "init", holders: "node 1 [], operator admin []"},
		{line: "init", failure: "already holds an authority"},
		{line: "issue", failure: "say whose"},
		{line: "issue --user alice", failure: "tenant/user"},
		{line: "issue --user acme/ANONYMOUS", failure: "reserved"},
		{line: "issue --node 2 --lifetime 0s", failure: "above zero"},
		{line: "issue --node 2=b.example,10.0.0.2 --user Acme/prod/alice", holders: "node 2 [b.example 10.0.0.2], user acme/prod/alice []"},
		{line: "issue --operator admin", failure: "terrace certs renew"},
		{line: "renew --node 1=a.example", holders: "node 1 [a.example]"},
		{line: "renew", holders: "node 1 [a.example], node 2 [b.example 10.0.0.2], operator admin [], user acme/prod/alice []"},
	} {
		stdout, stderr, status := runOffline(t, args(step.line)...)
		var entries []certs.Entry
		var holders []string
		if json.Unmarshal([]byte(stdout), &entries) == nil {
			for _, entry := range entries {
				holders = append(holders, fmt.Sprint(entry.Subject, entry.Hosts))
			}
		}
		if strings.Join(holders, ", ") != step.holders || (status == 0) != (step.failure == "") || !strings.Contains(stderr, step.failure) {
			t.Errorf("%s: got %v and %q, want %+v", step.line, holders, stderr, step)
		}
	}
}

func TestTheCLIShowsOneCredential(t *testing.T) {
	authority := certstest.New(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		holder, _ := certs.SubjectOf(r.TLS)
		fmt.Fprintf(w, `{"message": "certificate=%s token=%s."}`, holder.Name, r.Header.Get("Authorization"))
	}))
	server.Listener = tls.NewListener(server.Listener, authority.Node("1").Server())
	server.Config.ErrorLog = stdlog.New(io.Discard, "", 0)
	server.Start()
	defer server.Close()

	t.Setenv(serverVariable, server.Listener.Addr().String())
	t.Setenv("TERRACE_CERTS_DIR", authority.Dir(certs.Operator, "admin"))
	expect := func(want string, flags ...string) {
		t.Helper()
		if stdout, stderr, _ := runOffline(t, slices.Concat([]string{"meta", "add", "2"}, flags)...); !strings.Contains(stdout+stderr, want) {
			t.Errorf("%v: got %q, want %q", flags, stdout+stderr, want)
		}
	}
	expect("certificate=admin token=.")
	expect("certificate=bob token=.", "--certs-dir", authority.Dir(certs.Operator, "bob"))
	expect("this cluster's ca.crt", "--certs-dir", certstest.New(t).Dir(certs.Operator, "admin"))
	t.Setenv("TERRACE_TOKEN", "variable\r\n")
	expect("certificate= token=Bearer variable.")
	expect("certificate= token=Bearer flag.", "--token", "flag")
	expect("give the token alone", "--token", "Bearer flag")

	root := newRootCommand()
	t.Setenv(serverVariable, "http://a.example:9680")
	if _, err := targetOf(root); err == nil || !strings.Contains(err.Error(), "unencrypted") {
		t.Errorf("a token for a plain address beyond loopback: got %v", err)
	}
}
