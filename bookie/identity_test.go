package bookie

import (
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/vfs"
)

func (r *rig) wipe(dirs ...string) {
	r.t.Helper()
	for _, dir := range dirs {
		names, err := r.memory.List(dir)
		must(r.t, err)
		for _, name := range names {
			must(r.t, r.memory.Remove(dir+"/"+name))
		}
	}
}

func stoppedRigWithTwoDirs(t *testing.T) *rig {
	r := newRig(t, nil, func(o *Options, _ *vfs.Memory) { o.LedgerDirs = []string{"/a", "/b"} })
	r.write(1, Run{0, 1}, smallBytes)
	r.write(2, Run{0, 1}, smallBytes)
	must(t, r.Close())
	return r
}

func TestWipedBookieGetsANewIdentity(t *testing.T) {
	r := stoppedRigWithTwoDirs(t)
	old := r.ID()
	r.wipe(testJournalDir, "/a", "/b")
	if r.start(); r.ID() == old {
		t.Fatal("a wiped bookie answers for its old self")
	}
}

func TestLedgerDirsMayBeReorderedAndAdded(t *testing.T) {
	r := stoppedRigWithTwoDirs(t)
	old := r.ID()
	r.options.LedgerDirs = []string{"/c", "/b", "/a"}
	if r.start(); r.ID() != old {
		t.Fatal("the identity changed")
	}
	r.wantEntries(1, Run{0, 1}, smallBytes)
	r.wantEntries(2, Run{0, 1}, smallBytes)
	must(t, r.Close())
	r.options.LedgerDirs = []string{"/a", "/b"}
	wantErrorText(t, r.open(), "directory number 3")
}

func TestWrongDirectoriesAreRefusedByName(t *testing.T) {
	for want, harm := range map[string]func(*rig){
		"belongs to cluster " + testCluster.String(): func(r *rig) { r.options.Cluster = uuid.New() },
		"/journal is not the journal directory":      func(r *rig) { r.wipe(testJournalDir) },
		"/a is not the journal directory":            func(r *rig) { r.options.JournalDir, r.options.LedgerDirs[0] = "/a", testJournalDir },
		"directory number 1":                         func(r *rig) { r.wipe("/a") },
		"directory number 2":                         func(r *rig) { r.wipe("/b") },
		"/a/catalog is missing":                      func(r *rig) { must(t, r.memory.Remove("/a/catalog")) },
		"name no directory twice":                    func(r *rig) { r.options.LedgerDirs = []string{"/a", "/b", "/a/"} },
		"too small":                                  func(r *rig) { r.options.DiskLimitBytes = 1000 },
		"at least one ledger directory":              func(r *rig) { r.options.LedgerDirs = nil },
		`version "2" is unknown`: func(r *rig) {
			must(t, vfs.WriteFile(r.memory, "/b/identity", []byte("terrace-bookie 2\n{}")))
		},
		"/b is not a ledger directory of bookie": func(r *rig) {
			must(t, writeIdentity(r.memory, "/b", identity{Cluster: testCluster, Bookie: uuid.New()}, 1, 0))
		},
	} {
		r := stoppedRigWithTwoDirs(t)
		harm(r)
		wantErrorText(t, r.open(), want)
		if open := r.memory.OpenFiles(); open != 0 {
			t.Fatalf("%s: %d files are left open", want, open)
		}
	}
}
