// Package ledgerstest gives tests ledgers that live in memory. Nothing here is durable, all of it
// is safe for concurrent use, and it works inside testing/synctest.
package ledgerstest

import (
	"fmt"
	"sync"
	"testing"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/ledgers"
)

// Cluster is a store and its bookies. It stops when the test ends.
type Cluster struct {
	Store    meta.Store
	Identity meta.Identity
	// Client is ready for use. NewClient makes more, as other brokers would have.
	Client *ledgers.Client
	// Bookies are those that the cluster began with, on nodes 1, 2 and so on.
	Bookies []*Bookie

	t    testing.TB
	byID sync.Map
}

// New starts a cluster on a store of its own.
func New(t testing.TB, bookies int) *Cluster {
	t.Helper()
	return NewOn(t, metatest.NewStore(), bookies)
}

// NewOn starts a cluster on a store that other packages may share.
func NewOn(t testing.TB, store meta.Store, bookies int) *Cluster {
	t.Helper()
	identity, err := meta.Found(t.Context(), store, "local")
	if err != nil {
		t.Fatalf("founding the cluster: %v", err)
	}
	c := &Cluster{Store: store, Identity: identity, t: t}
	c.Client = c.NewClient(ledgers.Options{})
	for i := range int32(bookies) {
		c.Bookies = append(c.Bookies, c.AddBookie(ledgers.BookieInfo{Node: i + 1}))
	}
	return c
}

// AddBookie registers a new bookie, whose ID, and address if there is none, it fills in.
func (c *Cluster) AddBookie(info ledgers.BookieInfo) *Bookie {
	c.t.Helper()
	b := NewBookie()
	c.byID.Store(b.ID(), b)
	info.ID = b.ID()
	if info.Addr == "" {
		info.Addr = fmt.Sprintf("node-%d:3181", info.Node)
	}
	if err := c.Client.Register(c.t.Context(), info); err != nil {
		c.t.Fatalf("registering a bookie: %v", err)
	}
	return b
}

// Bookie returns one of the cluster's bookies by its identity.
func (c *Cluster) Bookie(id bookie.ID) *Bookie {
	found, _ := c.byID.Load(id)
	b, _ := found.(*Bookie)
	return b
}

// NewClient opens another client, with the cluster's Store and Connect unless the options have
// their own.
func (c *Cluster) NewClient(options ledgers.Options) *ledgers.Client {
	c.t.Helper()
	options.Identity = c.Identity
	if options.Store == nil {
		options.Store = c.Store
	}
	if options.Connect == nil {
		options.Connect = func(info ledgers.BookieInfo) bookie.Service { return c.Bookie(info.ID) }
	}
	client, err := ledgers.Open(c.t.Context(), options)
	if err != nil {
		c.t.Fatalf("opening a ledger client: %v", err)
	}
	c.t.Cleanup(client.Close)
	return client
}
