package main

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

const (
	bookiesPath = "/v1/bookies"
	// progressInterval spaces the polls, each of which reads every ledger's record.
	progressInterval = 2 * time.Second
	// stallLimit ends a wait in which no ledger has moved.
	stallLimit = 10 * time.Minute
)

// lostPatience is how long ledgers may lack every copy before a wait ends. An open one does until it is recovered.
var lostPatience = 30 * time.Second

func newBookieCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "List the bookies, and count the ledgers that lack copies", Args: arguments(0, 0), Example: "  terrace bookie list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return query(cmd, bookiesPath, func(t *table, storage admin.Storage) {
				drawStorage(t, storage)
				warn(cmd, storage.Warnings)
			})
		},
	}
	drain := bookieCommand("drain", "Copy a bookie's ledgers to the others, so that it can be retired")
	forget := confirming(bookieCommand("forget", "Declare a drained, lost or wiped bookie gone for good, and replace its copies"))
	for _, cmd := range []*cobra.Command{drain, forget} {
		cmd.Flags().Bool("no-wait", false, "return at once; the copying goes on, and bookie list shows it")
	}
	return group("bookie", "Look after the storage nodes", list, drain, forget, bookieCommand("reinstate", "Take back a drain or a forget"))
}

func bookieCommand(verb, short string) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NODE|ID", Short: short, Args: arguments(1, 1),
		Example: fmt.Sprintf("  terrace bookie %[1]s 3\n  terrace bookie %[1]s 5f0c9a1e", verb),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" {
				return usageError(cmd, "the bookie's name is empty")
			}
			var outcome admin.BookieOutcome
			err := askFirst(cmd, func(confirm bool) (err error) {
				path := bookiesPath + pathElement(args[0]) + "/" + verb + when(confirm, "?confirm=true")
				outcome, err = callAPI[admin.BookieOutcome](cmd, http.MethodPost, path, nil)
				return err
			})
			if err != nil {
				return err
			}
			warn(cmd, outcome.Warnings)
			if outcome.Copying && !switchedOn(cmd, "no-wait") {
				note(cmd, "%s", outcome.Message)
				if err := awaitCopies(cmd, outcome.ID); err != nil {
					return err
				}
				outcome.Copying, outcome.Message = false, "no ledger depends on bookie "+outcome.ID+" any longer"
			}
			return show(cmd, outcome, func(t *table) { t.row(outcome.Message) })
		},
	}
}

// awaitCopies shows the progress until no ledger depends on a bookie.
func awaitCopies(cmd *cobra.Command, id string) error {
	left, moved := -1, time.Now()
	for {
		storage, err := callAPI[admin.Storage](cmd, http.MethodGet, bookiesPath, nil)
		if err != nil {
			return fmt.Errorf("the copying goes on, but its progress is unknown: %w", err)
		}
		if storage.Ledgers != nil {
			i := slices.IndexFunc(storage.Bookies, func(b admin.Bookie) bool { return b.ID == id })
			if i < 0 || storage.Bookies[i].Ledgers == 0 {
				return nil
			}
			if b := storage.Bookies[i]; b.State == "active" {
				return errors.New("the bookie was reinstated meanwhile")
			} else if b.Ledgers != left {
				left, moved = b.Ledgers, time.Now()
				note(cmd, "ledgers left to copy: %d", left)
			}
			if l := storage.Ledgers; l.Unavailable >= left && l.Unavailable == l.UnderReplicated && time.Since(moved) > lostPatience {
				return fmt.Errorf("there is nothing to copy from for %s: bring back any bookie that is down, "+
					"or see \"Records have lost every copy\" in docs/operations.md", english.Plural(left, "ledger", ""))
			}
		}
		if time.Since(moved) > stallLimit {
			return fmt.Errorf("no ledger has moved for %v, though the cluster keeps trying: see whether `terrace bookie list` has other bookies up with free space", stallLimit)
		}
		select {
		case <-time.After(progressInterval):
		case <-cmd.Context().Done():
			return errors.New("stopped waiting: the copying goes on, and `terrace bookie list` shows it")
		}
	}
}

func drawStorage(t *table, storage admin.Storage) {
	t.row("BOOKIE", "NODE", "STATE", "HEALTH", "RACK", "LEDGERS", "USED", "FREE")
	for _, b := range storage.Bookies {
		health := "up"
		switch {
		case b.Replaced:
			health = "replaced"
		case !b.Up:
			health = "down"
		case b.ReadOnly != "":
			health = "read-only"
		}
		t.row(b.ID[:min(len(b.ID), admin.ShortIDLength)], b.Node, b.State, health, b.Rack,
			when(b.Ledgers >= 0, fmt.Sprint(b.Ledgers)), when(b.Up, byteSize(b.UsedBytes)), when(b.Up, byteSize(b.FreeBytes)))
	}
	if l := storage.Ledgers; l != nil {
		t.row()
		t.row("Ledgers:", fmt.Sprintf("%d, of which %d open, %d under-replicated, %d unavailable; %d more being deleted",
			l.Total, l.Open, l.UnderReplicated, l.Unavailable, l.Dead))
		if l.Displaced > 0 {
			t.row("Displaced:", fmt.Sprintf("%d in a fallback pool, or outside their pools", l.Displaced))
		}
	}
}
