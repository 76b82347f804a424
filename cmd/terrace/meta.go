package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

const membersPath = "/v1/meta/members"

func newMetaCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "List the members", Args: arguments(0, 0), Example: "  terrace meta list",
		RunE: func(cmd *cobra.Command, _ []string) error { return query(cmd, membersPath, drawMembers) },
	}
	backup := &cobra.Command{
		Use: "backup FILE", Short: "Save a copy of the metadata to a new file", Args: arguments(1, 1),
		Example: "  terrace meta backup terrace-$(date +%F).backup",
		RunE: func(cmd *cobra.Command, args []string) error {
			size, err := saveBackup(cmd, args[0])
			if err != nil {
				return err
			}
			outcome := admin.Outcome{Message: fmt.Sprintf("saved %s of metadata to %s", byteSize(size), args[0])}
			return show(cmd, outcome, func(t *table) { t.row(outcome.Message) })
		},
	}
	return group("meta", "Manage the embedded etcd, which holds the metadata", list, backup, newMetaRestoreCommand(),
		nodeCommand("meta", "add", http.MethodPut, membersPath, "Make a running node a member, and wait until it has caught up"),
		nodeCommand("meta", "remove", http.MethodDelete, membersPath, "Remove a member, which may be down"),
	)
}

func drawMembers(t *table, members []admin.MetaMember) {
	t.row("NODE", "ADDRESS", "STATE", "ROLE", "SIZE")
	for _, member := range members {
		state, role := "down", "voter"
		if member.Up {
			state = "up"
		}
		if member.Leader {
			role = "leader"
		} else if member.Learner {
			role = "learner"
		}
		t.row(member.Node, member.Addr, state, role, when(member.Up, byteSize(member.Bytes)))
	}
}

// saveBackup gives the file its name only once it is whole and on disk.
func saveBackup(cmd *cobra.Command, path string) (int64, error) {
	if _, err := os.Lstat(path); err == nil {
		return 0, fmt.Errorf("%s exists: choose another name, or remove it", path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	file, err := os.CreateTemp(dir.Name(), ".terrace-backup-*")
	if err != nil {
		return 0, err
	}
	defer os.Remove(file.Name())
	defer file.Close()

	to, err := targetOf(cmd)
	if err != nil {
		return 0, err
	}
	stream, err := to.send(cmd, http.MethodGet, "/v1/meta/backup", nil)
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	defer showProgress(cmd, func() string { return byteSize(position(file)) + " saved" })()
	size, err := io.Copy(file, stream)
	if err = errors.Join(err, file.Sync()); err != nil {
		return 0, fmt.Errorf("the backup broke off, and nothing was saved: %w", err)
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return 0, err
	}
	return size, dir.Sync()
}
