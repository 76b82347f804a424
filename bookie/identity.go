package bookie

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/vfs"
)

// An identity file is a line with the format's name and version, then a line of JSON.
const (
	identityName    = "identity"
	identityFormat  = "terrace-bookie "
	identityVersion = "1"
	// journalIndex marks the journal directory. Ledger directories count from zero.
	journalIndex = -1
	// wipeRemedy ends each message that refuses a bookie's directories.
	wipeRemedy = "restore what is missing, or move a directory's files to the path that now names it. " +
		"Emptying all of this bookie's directories starts it under a new identity, and loses every record " +
		"that no other bookie or store holds: on a single node, all that is not offloaded"
)

type identity struct {
	Cluster uuid.UUID `json:"cluster"`
	Bookie  ID        `json:"bookie"`
	Secret  uint64    `json:"secret,string"`
	Index   int       `json:"index"`
	// LedgerDirs is set in the journal directory, so that a missing ledger directory is noticed.
	LedgerDirs int `json:"ledgerDirs,omitempty"`
}

func (i identity) encode() ([]byte, error) {
	body, err := json.Marshal(i)
	return fmt.Appendf(nil, "%s%s\n%s\n", identityFormat, identityVersion, body), err
}

func parseIdentity(data []byte) (identity, error) {
	line, body, _ := bytes.Cut(data, []byte("\n"))
	version, ok := strings.CutPrefix(string(line), identityFormat)
	if !ok {
		return identity{}, errors.New("not a bookie's identity file")
	}
	if version != identityVersion {
		return identity{}, fmt.Errorf("format version %q is unknown, and this release reads version %s", version, identityVersion)
	}
	var i identity
	err := json.Unmarshal(body, &i)
	return i, err
}

func writeIdentity(disk vfs.FS, dir string, i identity, index, ledgerDirs int) error {
	i.Index, i.LedgerDirs = index, ledgerDirs
	data, err := i.encode()
	if err != nil {
		return err
	}
	return vfs.WriteFile(disk, filepath.Join(dir, identityName), data)
}

// surveyedDir is what a directory holds before the bookie starts.
type surveyedDir struct {
	path     string
	identity *identity
	// used means that it has a catalog, a ledger file or a journal file that is not empty.
	used bool
}

func surveyDir(disk vfs.FS, dir string) (surveyedDir, error) {
	found := surveyedDir{path: dir}
	path := filepath.Join(dir, identityName)
	data, err := vfs.ReadFile(disk, path)
	if err == nil {
		i, err := parseIdentity(data)
		if err != nil {
			return found, fmt.Errorf("%s: %w", path, err)
		}
		found.identity = &i
	} else if !errors.Is(err, fs.ErrNotExist) {
		return found, err
	}
	found.used, err = dirIsUsed(disk, dir)
	return found, err
}

func dirIsUsed(disk vfs.FS, dir string) (bool, error) {
	names, err := disk.List(dir)
	if err != nil {
		return false, err
	}
	for _, name := range names {
		if name == catalogName || strings.HasSuffix(name, ledgerSuffix) {
			return true, nil
		}
		if _, ok := parseJournalName(name); !ok {
			continue
		}
		file, err := disk.Open(filepath.Join(dir, name), 0)
		if err != nil {
			return false, err
		}
		size, err := file.Size()
		if err := errors.Join(err, file.Close()); err != nil || size > 0 {
			return size > 0, err
		}
	}
	return false, nil
}

// claimDirs locks the directories, and finds or creates their identity. It returns the ledger
// directories in the order of their indexes.
func (b *Bookie) claimDirs(options Options) ([]string, error) {
	var found []surveyedDir
	used := false
	for _, dir := range append([]string{options.JournalDir}, options.LedgerDirs...) {
		if err := b.disk.MakeDir(dir); err != nil {
			return nil, err
		}
		lock, err := b.disk.Lock(dir)
		if errors.Is(err, vfs.ErrLocked) {
			return nil, fmt.Errorf("%w: stop the other process, and name no directory twice", err)
		}
		if err != nil {
			return nil, err
		}
		b.locks = append(b.locks, lock)
		surveyed, err := surveyDir(b.disk, dir)
		if err != nil {
			return nil, err
		}
		if i := surveyed.identity; i != nil && i.Cluster != options.Cluster {
			return nil, fmt.Errorf("%s belongs to cluster %s, but this is cluster %s: start the node with that cluster's metadata, "+
				"or give up the records there and use another directory", dir, i.Cluster, options.Cluster)
		}
		found, used = append(found, surveyed), used || surveyed.used
	}
	if !used {
		return options.LedgerDirs, b.format(options)
	}
	return b.recognise(found[0], found[1:])
}

// format gives unused directories a new identity, whatever an interrupted attempt left there.
// The catalog comes last, since it is what makes them used.
func (b *Bookie) format(options Options) error {
	var secret [8]byte
	if _, err := rand.Read(secret[:]); err != nil {
		return err
	}
	b.identity = identity{Cluster: options.Cluster, Bookie: uuid.New(), Secret: binary.LittleEndian.Uint64(secret[:])}
	for index, dir := range options.LedgerDirs {
		if err := writeIdentity(b.disk, dir, b.identity, index, 0); err != nil {
			return err
		}
	}
	state := newCatalogState()
	first, err := b.disk.Open(journalPath(options.JournalDir, state.checkpoint.file), vfs.Create)
	if err != nil {
		return err
	}
	if err := first.Close(); err != nil {
		return err
	}
	// This syncs the directory, for the journal file too.
	if err := writeIdentity(b.disk, options.JournalDir, b.identity, journalIndex, len(options.LedgerDirs)); err != nil {
		return err
	}
	snapshot, _ := state.snapshot(b.identity.Secret)
	return vfs.WriteFile(b.disk, filepath.Join(options.LedgerDirs[0], catalogName), snapshot)
}

// CheckDirs reports whether the directories hold a bookie, and fails as Open would if they do not belong
// together. It changes nothing and takes no lock, so the bookie may be running.
func CheckDirs(disk vfs.FS, journalDir string, ledgerDirs []string) (used bool, err error) {
	var found []surveyedDir
	for _, dir := range append([]string{journalDir}, ledgerDirs...) {
		surveyed, err := surveyDir(disk, dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		found, used = append(found, surveyed), used || surveyed.used
	}
	if used {
		_, _, err = arrange(found[0], found[1:])
	}
	return used, err
}

// arrange checks that the directories are all of one bookie's. It returns its ledger directories in
// the order of their indexes, and the new ones.
func arrange(journalDir surveyedDir, ledgerDirs []surveyedDir) (ordered, added []string, err error) {
	own := journalDir.identity
	if own == nil || own.Index != journalIndex {
		return nil, nil, fmt.Errorf("%s is not the journal directory that belongs with this bookie's data: %s", journalDir.path, wipeRemedy)
	}
	known := map[int]string{}
	for _, dir := range ledgerDirs {
		switch i := dir.identity; {
		case i == nil && !dir.used:
			added = append(added, dir.path)
		case i == nil || i.Bookie != own.Bookie || i.Secret != own.Secret || i.Index < 0 || known[i.Index] != "":
			return nil, nil, fmt.Errorf("%s is not a ledger directory of bookie %s, whose journal is in %s: %s",
				dir.path, own.Bookie, journalDir.path, wipeRemedy)
		default:
			known[i.Index] = dir.path
		}
	}
	for index := range max(len(known), own.LedgerDirs, 1) {
		if known[index] == "" {
			return nil, nil, fmt.Errorf("ledger directory number %d of bookie %s is missing or was emptied: %s", index+1, own.Bookie, wipeRemedy)
		}
		ordered = append(ordered, known[index])
	}
	return ordered, added, nil
}

// recognise takes the identity of the directories, and enrols new ones.
func (b *Bookie) recognise(journalDir surveyedDir, ledgerDirs []surveyedDir) ([]string, error) {
	ordered, added, err := arrange(journalDir, ledgerDirs)
	if err != nil {
		return nil, err
	}
	b.identity = *journalDir.identity
	for _, dir := range added {
		if err := writeIdentity(b.disk, dir, b.identity, len(ordered), 0); err != nil {
			return nil, err
		}
		ordered = append(ordered, dir)
	}
	if len(ordered) == b.identity.LedgerDirs {
		return ordered, nil
	}
	return ordered, writeIdentity(b.disk, journalDir.path, b.identity, journalIndex, len(ordered))
}
