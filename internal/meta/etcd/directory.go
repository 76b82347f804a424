package etcd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"

	"github.com/terrace/terrace/internal/meta"
)

// A member's directory holds:
//
//	lock        held while the member runs
//	membership  version (1), then a membership as JSON
//	member/     etcd's own files
//	tls/        while a member with TLS runs, a copy of the node's certificate and key
const (
	lockFile          = "lock"
	keysDir           = "tls"
	membershipFile    = "membership"
	membershipVersion = 1
)

// ErrNotMember means that the other members run, and this node is not one of them: it was
// removed, or has lost its data. It can Dial them, and Join once any old member of its is removed.
var ErrNotMember = errors.New("this node is not a member of the etcd cluster")

// membership says whose directory this is. etcd itself ignores its settings once it has data, so
// without this a wrong flag would pass unnoticed.
type membership struct {
	Node     int32  `json:"node"`
	Founders string `json:"founders,omitempty"`
	Addr     string `json:"addr,omitempty"`   // Empty for a single node that does not listen.
	Joined   bool   `json:"joined,omitempty"` // It entered a cluster that was running.
	Removed  bool   `json:"removed,omitempty"`
	TLS      bool   `json:"tls,omitempty"` // It last ran with certificates.
}

// admits checks that the options describe the member that the directory holds.
func (m membership) admits(options ServerOptions) error {
	if err := m.belongsTo(options.Dir, options.Node); err != nil {
		return err
	}
	given := options.Founders.String()
	switch {
	case m.Removed:
		return fmt.Errorf("%w: it was removed", ErrNotMember)
	case m.Founders == given, m.Founders == "" && m.Addr != "" && m.Addr == options.Founders[m.Node]:
		return nil
	case m.Founders != "":
		return fmt.Errorf("%s belongs to a member of another cluster: start with --meta-cluster %s, or with an empty directory",
			options.Dir, m.Founders)
	}
	return fmt.Errorf("%s belongs to a node that was not founded with --meta-cluster: start without that, "+
		"and grow with --join and `terrace meta add`, or use an empty directory", options.Dir)
}

func (m membership) belongsTo(dir string, node int32) error {
	if m.Node != node {
		return fmt.Errorf("%s belongs to node %d, and this is node %d: correct --node-id or --data-dir", dir, m.Node, node)
	}
	return nil
}

// CheckDir reports whether the directory holds a member, and fails if that is another node's. It changes nothing.
func CheckDir(dir string, node int32) (used bool, err error) {
	m, used, err := readMembership(dir)
	if err != nil || !used || m.Removed {
		return used, err
	}
	return true, m.belongsTo(dir, node)
}

// HasMember reports whether the directory holds a member that Start can bring back.
func HasMember(dir string) bool {
	m, found, err := readMembership(dir)
	return err != nil || found && !m.Removed // Start is the one to explain a damaged file.
}

// readMembership finds none in a directory where etcd has stored nothing yet.
func readMembership(dir string) (m membership, found bool, err error) {
	if !wal.Exist(datadir.ToWALDir(dir)) {
		return m, false, nil
	}
	path := filepath.Join(dir, membershipFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return m, false, fmt.Errorf("%s holds the data of an etcd that is not Terrace's: use an empty directory", dir)
	}
	if err == nil {
		err = meta.Decode(meta.KV{Key: path, Value: data}, membershipVersion, &m)
	}
	return m, err == nil, err
}

// write replaces the file atomically and durably.
func (m membership) write(dir string) error {
	path := filepath.Join(dir, membershipFile)
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileutil.PrivateFileMode)
	if err != nil {
		return err
	}
	_, err = file.Write(meta.Put(path, membershipVersion, m).Value)
	if err := errors.Join(err, fileutil.Fsync(file), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return syncDir(dir)
}

func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(fileutil.Fsync(file), file.Close())
}

// lockDir creates the directory if need be. etcd would wait for its own lock for ever.
func lockDir(dir string) (*fileutil.LockedFile, error) {
	if err := os.MkdirAll(dir, fileutil.PrivateDirMode); err != nil {
		return nil, err
	}
	lock, err := fileutil.TryLockFile(filepath.Join(dir, lockFile), os.O_WRONLY|os.O_CREATE, fileutil.PrivateFileMode)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("another process is using %s: stop it, or choose another --data-dir", dir)
	}
	return lock, err
}

// clearMember removes what a removed member, or a first start that failed, left of etcd's files.
func clearMember(dir string) error {
	if err := os.RemoveAll(datadir.ToMemberDir(dir)); err != nil {
		return err
	}
	return os.Mkdir(datadir.ToMemberDir(dir), fileutil.PrivateDirMode)
}
