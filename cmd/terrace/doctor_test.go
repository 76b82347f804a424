package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/doctor"
)

// examine runs the doctor with the node's own flags.
func (s *served) examine(more ...string) (d diagnosis, status int) {
	s.t.Helper()
	stdout, stderr, status := runOffline(s.t, slices.Concat([]string{"doctor", "-o", "json"}, s.args[1:], more)...)
	if err := json.Unmarshal([]byte(stdout), &d); err != nil {
		s.t.Fatalf("%v:\n%s%s", err, stdout, stderr)
	}
	return d, status
}

func (d diagnosis) expect(t *testing.T, level doctor.Level, check, text string) {
	t.Helper()
	if !slices.ContainsFunc(d.Findings, func(f doctor.Finding) bool {
		return f.Level == level && f.Check == check && strings.Contains(f.Detail, text)
	}) {
		t.Errorf("no finding %s of %s has %q: %+v", level, check, text, d.Findings)
	}
}

// fingerprint has every name under a directory, and each file's size, mode and time.
func fingerprint(t *testing.T, root string) map[string]string {
	all := map[string]string{}
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if all[path] = ""; err == nil && !info.IsDir() {
			all[path] = fmt.Sprint(info.Size(), info.Mode(), info.ModTime())
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestDoctorWithTheNodeNewRunningAndStopped(t *testing.T) {
	t.Setenv(serverVariable, "")
	authority, bucket := t.TempDir(), filepath.Join(t.TempDir(), "bucket")
	mustRunOffline(t, "certs", "init", "--dir", authority)
	s, operator := newServed(t, 1, "--certs-dir", authority+"/nodes/1"), authority+"/operators/admin"
	examineStopped := func() {
		before := fingerprint(t, s.dataDir())
		d, status := s.examine("--operator-certs", operator)
		d.expect(t, doctor.Warning, "devices", "share a device")
		d.expect(t, doctor.OK, "addresses", "--kafka-addr is free")
		d.expect(t, doctor.Skipped, "cluster", "no answer")
		if !maps.Equal(before, fingerprint(t, s.dataDir())) || status != 0 {
			t.Errorf("the data directory has changed, or the exit status %d is not 0: %+v", status, d)
		}
	}
	examineStopped()

	startServed(s)
	if err := os.Mkdir(bucket, 0o700); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		"store create cold --url file://" + bucket, "tenant create acme quota.hot-storage=unlimited",
		"namespace create acme/prod quota.hot-storage=unlimited retention.time=unlimited",
	} {
		mustRunOffline(t, append(strings.Fields(line), "--server", s.addrs.HTTP, "--certs-dir", operator)...)
	}
	d, status := s.examine("--strict")
	d.expect(t, doctor.Skipped, "cluster", "--operator-certs")
	if status != 1 {
		t.Errorf("with --strict the exit status is %d", status)
	}
	d, _ = s.examine("--operator-certs", operator)
	d.expect(t, doctor.OK, "addresses", "which answers")
	d.expect(t, doctor.OK, "certificates", "tls.crt expires")
	d.expect(t, doctor.OK, "stores", "store cold took a write")
	d.expect(t, doctor.Warning, "namespaces", "space of acme/prod (1 in all)")
	d.expect(t, doctor.Warning, "namespaces", "growth of acme/prod (1 in all)")

	if err := os.RemoveAll(bucket); err != nil || os.WriteFile(bucket, nil, 0o600) != nil {
		t.Fatal("the bucket cannot be broken: ", err)
	}
	d, status = s.examine("--operator-certs", operator)
	if d.expect(t, doctor.Failure, "stores", "store cold"); status != 1 {
		t.Errorf("after a failure the exit status is %d", status)
	}
	s.stop()
	examineStopped()
}

func TestMovingADirectory(t *testing.T) {
	t.Setenv(serverVariable, "")
	s, elsewhere := newServed(t, 1), t.TempDir()
	startServed(s)
	s.admin("namespace set public/default offload.store=local")
	lines := s.produce("app", 0, 3)
	d, _ := s.examine()
	d.expect(t, doctor.OK, "stores", "store local took a write")
	s.stop()

	d, _ = s.examine("--node-id", "7")
	d.expect(t, doctor.Failure, "directories", "belongs to node 1")
	refused := func(text string, flags ...string) {
		t.Helper()
		d, _ := s.examine(flags...)
		d.expect(t, doctor.Failure, "directories", text)
		if _, stderr, status := runOffline(t, slices.Concat(s.args, flags)...); status != 1 || !strings.Contains(stderr, text) {
			t.Errorf("serve %s: exit status %d, and no %q in %s", flags, status, text, stderr)
		}
	}
	refused("this node had a bookie", "--journal-dir", elsewhere+"/journal", "--ledger-dir", elsewhere+"/ledgers")
	mustSucceed(t, os.Rename(s.dataDir()+"/meta", elsewhere+"/meta"))
	refused("lacks the metadata")
	mustSucceed(t, os.Rename(elsewhere+"/meta", s.dataDir()+"/meta"))

	for flag, name := range map[string]string{"--journal-dir": "journal", "--ledger-dir": "ledgers"} {
		s.args = append(s.args, flag, filepath.Join(elsewhere, name))
		refused("move a directory's files")
		mustSucceed(t, os.Rename(filepath.Join(s.dataDir(), name), filepath.Join(elsewhere, name)))
		if d, status := s.examine(); status != 0 {
			t.Errorf("after %s has moved: %+v", name, d)
		}
	}
	startServed(s)
	s.consume("app", "readers", lines)
}
