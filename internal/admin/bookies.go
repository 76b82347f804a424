package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/ledgers"
)

const (
	// auditTimeout bounds the counting of ledgers for a list, which is shown without it if need be.
	auditTimeout = 10 * time.Second
	// ShortIDLength is how much of a bookie's ID is enough to name it.
	ShortIDLength = 8
	// autoReplicas is what ledger.replicas=auto means once that many nodes have had a bookie.
	autoReplicas = 3
)

// Bookie is a storage node's identity, state and space.
type Bookie struct {
	ID            string `json:"id"`
	Node          int32  `json:"node"`
	Addr          string `json:"addr"`
	Rack          string `json:"rack,omitempty"`
	Pool          string `json:"pool,omitempty"`
	State         string `json:"state" enum:"active,draining,forgotten"`
	Up            bool   `json:"up"`
	Replaced      bool   `json:"replaced,omitempty" doc:"Another identity answers in its place, as after a wipe"`
	ReadOnly      string `json:"read_only,omitempty" doc:"Why it refuses writes"`
	UsedBytes     int64  `json:"used_bytes" doc:"In ledgers"`
	FreeBytes     int64  `json:"free_bytes" doc:"As in the usage report"`
	CapacityBytes int64  `json:"capacity_bytes" doc:"As in the usage report. While no broker gives one, a local store on its disk is left out"`
	Ledgers       int    `json:"ledgers" doc:"Those that depend on it, or -1 if unknown. A drain is done at 0"`
}

// LedgerHealth is the state of all ledgers' copies.
type LedgerHealth struct {
	Total           int `json:"total"`
	Open            int `json:"open"`
	UnderReplicated int `json:"under_replicated"`
	Unavailable     int `json:"unavailable" doc:"Some entry has no copy within reach"`
	Dead            int `json:"dead" doc:"Deleted, but some bookie has yet to remove the bytes"`
	Displaced       int `json:"displaced" doc:"With copies in a fallback pool, or outside their pools"`
}

// Storage is the bookies and their ledgers. A forgotten bookie is listed while a ledger depends on it.
type Storage struct {
	Bookies  []Bookie      `json:"bookies"`
	Ledgers  *LedgerHealth `json:"ledgers,omitempty" doc:"Left out when they could not be counted"`
	Warnings []string      `json:"warnings,omitempty"`
}

// BookieOutcome is the reply to a change of a bookie's state.
type BookieOutcome struct {
	Outcome
	ID      string `json:"id"`
	Copying bool   `json:"copying" doc:"Its ledgers are being copied to other bookies"`
}

type bookieInput struct {
	Bookie  string `path:"bookie" doc:"A node's ID, or a bookie's ID or its first 8 characters"`
	Confirm bool   `query:"confirm" doc:"Go ahead even if data is given up"`
}

func (a *api) addBookies() {
	const one = "/v1/bookies/{bookie}"
	serve(a, operation{http.MethodGet, "/v1/bookies", "List the bookies, and count the ledgers that lack copies", slowTimeout},
		func(ctx context.Context, _ *nothing) (Storage, error) { return a.storage(ctx), nil })
	serve(a, operation{http.MethodPost, one + "/drain", "Start copying a bookie's ledgers to others", slowTimeout}, a.drain)
	serve(a, operation{http.MethodPost, one + "/forget", "Declare a bookie gone for good", slowTimeout}, a.forget)
	serve(a, operation{http.MethodPost, one + "/reinstate", "Take back a drain or a forget", slowTimeout}, a.reinstate)
}

func (a *api) storage(ctx context.Context) Storage {
	report := a.usageIfAny(ctx)
	ctx, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	health, err := ledgers.Health{}, errMetaAway
	if a.Store.Available() {
		health, err = a.Ledgers.Health(ctx)
	}
	storage := Storage{Bookies: []Bookie{}}
	if err == nil {
		storage.Ledgers = &LedgerHealth{health.Ledgers, health.Open, health.UnderReplicated, health.Unavailable, health.Dead, health.Displaced}
	} else {
		storage.Warnings = []string{"the ledgers could not be counted: " + err.Error()}
	}
	for _, b := range a.Ledgers.Bookies() {
		held := health.ByBookie[b.ID]
		if b.State == ledgers.BookieForgotten && held == 0 {
			continue
		}
		if err != nil {
			held = -1
		}
		if disk, measured := report.Disk(b.ID); measured {
			b.Status.CapacityBytes, b.Status.FreeBytes = disk.CapacityBytes, disk.FreeBytes
		}
		storage.Bookies = append(storage.Bookies, Bookie{
			ID: b.ID.String(), Node: b.Node, Addr: b.Addr, Rack: b.Rack, Pool: b.Pool, State: string(b.State),
			Up: b.Up, Replaced: b.Replaced, ReadOnly: b.Status.ReadOnly, Ledgers: held,
			UsedBytes: b.Status.UsedBytes, FreeBytes: b.Status.FreeBytes, CapacityBytes: b.Status.CapacityBytes,
		})
	}
	return storage
}

func shortID(b ledgers.BookieStatus) string { return b.ID.String()[:ShortIDLength] }

func describeBookie(b ledgers.BookieStatus) string {
	return fmt.Sprintf("bookie %s of node %d", shortID(b), b.Node)
}

// findBookie takes a bookie's ID or a node's. A node that was wiped has had several bookies, and
// the one meant is then the only one that fits the command.
func findBookie(bookies []ledgers.BookieStatus, name string, fits func(ledgers.BookieStatus) bool) (ledgers.BookieStatus, error) {
	found := slices.DeleteFunc(slices.Clone(bookies), func(b ledgers.BookieStatus) bool {
		byID := len(name) >= ShortIDLength && strings.HasPrefix(b.ID.String(), strings.ToLower(name))
		return !byID && name != strconv.Itoa(int(b.Node))
	})
	var ids []string
	for _, b := range found {
		ids = append(ids, shortID(b))
	}
	if len(found) > 1 {
		found = slices.DeleteFunc(found, func(b ledgers.BookieStatus) bool { return !fits(b) })
	}
	switch {
	case len(ids) == 0:
		return ledgers.BookieStatus{}, huma.Error404NotFound(fmt.Sprintf("there is no bookie %q: name a node or an ID from `terrace bookie list`", name))
	case len(found) != 1:
		return ledgers.BookieStatus{}, huma.Error409Conflict(fmt.Sprintf("%q could be bookie %s: name one by its ID", name, strings.Join(ids, " or ")))
	}
	return found[0], nil
}

// shortage says why the other bookies cannot take over a bookie's copies, or returns "".
func (a *api) shortage(bookies []ledgers.BookieStatus, leaving ledgers.BookieStatus) string {
	others, nodes := 0, map[int32]bool{}
	for _, b := range bookies {
		nodes[b.Node] = true
		if b.ID != leaving.ID && b.Up && b.State == ledgers.BookieActive {
			others++
		}
	}
	auto, needed := 1, 1
	if len(nodes) >= autoReplicas {
		auto = autoReplicas
	}
	for _, n := range a.namespacesOf("") {
		if len(a.Cluster.Topics(n.ID)) > 0 {
			needed = max(needed, cmp.Or(n.Policy.LedgerReplicas, auto))
		}
	}
	if others >= needed {
		return ""
	}
	return fmt.Sprintf("ledgers need %s, and without this one the cluster has %d up and active: add a node with `terrace serve --join`",
		count(needed, "bookie"), others)
}

func (a *api) drain(ctx context.Context, in *bookieInput) (BookieOutcome, error) {
	health, err := a.Ledgers.Health(ctx)
	if err != nil {
		return BookieOutcome{}, err
	}
	bookies, err := a.Ledgers.AskBookies(ctx)
	if err != nil {
		return BookieOutcome{}, err
	}
	b, err := findBookie(bookies, in.Bookie, func(b ledgers.BookieStatus) bool { return b.Up && b.State != ledgers.BookieForgotten })
	if err != nil {
		return BookieOutcome{}, err
	}
	held := health.ByBookie[b.ID]
	if b.State == ledgers.BookieForgotten {
		return BookieOutcome{}, huma.Error409Conflict(describeBookie(b) + " is forgotten: `terrace bookie reinstate` takes that back")
	}
	if shortage := a.shortage(bookies, b); shortage != "" && held > 0 {
		return BookieOutcome{}, huma.Error409Conflict(describeBookie(b) + " cannot be drained: " + shortage)
	}
	outcome := BookieOutcome{done("draining %s, which holds %s", describeBookie(b), count(held, "ledger")), b.ID.String(), held > 0}
	outcome.Warnings = a.localStoreWarnings(ctx, b.Node)
	return outcome, a.logged(ctx, outcome.Outcome, a.Ledgers.Drain(ctx, b.ID))
}

func (a *api) forget(ctx context.Context, in *bookieInput) (BookieOutcome, error) {
	health, err := a.Ledgers.Health(ctx)
	if err != nil {
		return BookieOutcome{}, err
	}
	bookies, err := a.Ledgers.AskBookies(ctx)
	if err != nil {
		return BookieOutcome{}, err
	}
	b, err := findBookie(bookies, in.Bookie, func(b ledgers.BookieStatus) bool {
		return b.State == ledgers.BookieDraining || b.State == ledgers.BookieActive && !b.Up
	})
	if err != nil {
		return BookieOutcome{}, err
	}
	held := health.ByBookie[b.ID]
	switch {
	case held > 0 && b.Up && b.State != ledgers.BookieForgotten:
		return BookieOutcome{}, huma.Error409Conflict(fmt.Sprintf("%s is running and holds %s: first run `terrace bookie drain %s`",
			describeBookie(b), count(held, "ledger"), shortID(b)))
	case held > 0 && !in.Confirm:
		return BookieOutcome{}, unconfirmed("forgetting %s gives up its copies of %s, of which up to %d have records with no other copy within reach",
			describeBookie(b), count(held, "ledger"), min(held, health.Unavailable))
	}
	outcome := BookieOutcome{done("forgot %s", describeBookie(b)), b.ID.String(), held > 0}
	if shortage := a.shortage(bookies, b); shortage != "" && held > 0 {
		outcome.Copying, outcome.Warnings = false, []string{"its copies cannot be replaced yet: " + shortage}
	}
	return outcome, a.logged(ctx, outcome.Outcome, a.Ledgers.Forget(ctx, b.ID))
}

func (a *api) reinstate(ctx context.Context, in *bookieInput) (BookieOutcome, error) {
	bookies, err := a.Ledgers.AskBookies(ctx)
	if err != nil {
		return BookieOutcome{}, err
	}
	b, err := findBookie(bookies, in.Bookie, func(b ledgers.BookieStatus) bool { return b.State != ledgers.BookieActive && !b.Replaced })
	if err != nil {
		return BookieOutcome{}, err
	}
	outcome := BookieOutcome{Outcome: done("%s is active", describeBookie(b)), ID: b.ID.String()}
	return outcome, a.logged(ctx, outcome.Outcome, a.Ledgers.Reinstate(ctx, b.ID))
}
