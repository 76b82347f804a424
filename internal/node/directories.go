package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta/etcd"
	"github.com/terrace/terrace/internal/vfs"
)

// hadBookieFile, in the data directory, tells disks that are missing from those of a new node.
// Its text is for people alone.
const hadBookieFile = "had-a-bookie"

// CheckDirs fails if the directories are another node's, or do not belong together. It changes nothing.
//
// A node that runs alone may hold the only copy of everything, so it starts on both its metadata
// and its records, or on neither. In a cluster, the other nodes make up for either.
func (c Config) CheckDirs(disk vfs.FS) error {
	var hasMeta, hasRecords bool
	var errMeta, errRecords error
	if c.Roles.Meta {
		hasMeta, errMeta = etcd.CheckDir(c.metaDir(), c.NodeID)
	}
	if c.Roles.Bookie {
		hasRecords, errRecords = bookie.CheckDirs(disk, c.JournalDir, c.LedgerDirs)
	}
	if err := errors.Join(errMeta, errRecords); err != nil || !c.alone() || !c.Roles.Bookie {
		return err
	}
	marker := filepath.Join(c.DataDir, hadBookieFile)
	_, unmarked := os.Stat(marker)
	switch {
	case hasRecords && !hasMeta:
		return fmt.Errorf("%s hold records, but %s lacks the metadata that they need: move it back or correct --data-dir, "+
			"run `terrace meta restore`, or pass --join if the cluster has other members of etcd", c.bookieDirs(), c.metaDir())
	case hasMeta && !hasRecords && unmarked == nil:
		return fmt.Errorf("this node had a bookie, but %s are empty: mount its disks, or move its files there. "+
			"If they are lost, delete %s to start without their records", c.bookieDirs(), marker)
	}
	return nil
}

func (c *Config) bookieDirs() string {
	return c.JournalDir + " and " + strings.Join(c.LedgerDirs, ", ")
}

// markBookie comes once the bookie's directories are in use.
func (c *Config) markBookie() error {
	marker := filepath.Join(c.DataDir, hadBookieFile)
	if _, err := os.Stat(marker); err == nil || !c.alone() {
		return nil
	}
	return vfs.WriteFile(vfs.OS{}, marker, []byte("While this file exists, the node does not start on empty journal and ledger directories.\n"))
}
