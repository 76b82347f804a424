// Package admin serves a node's HTTP address: the API under /v1, the console, the schema registry,
// metrics, health and profiles.
//
// A change is durable when its reply is sent, and every broker that answered in time already
// applies it; the reply names those that did not. A read shows every change made before it, unless
// the metadata store is away. The package's only state is the sessions begun on this node, which are
// in memory. It is safe for concurrent use.
package admin

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/archiving"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/geo"
	"github.com/terrace/terrace/internal/inspect"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/internal/signals"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
)

// Options is what a Handler needs from the start of the process.
type Options struct {
	Metrics prometheus.Gatherer // Nil serves no /metrics.
	// Ready says why the node should get no clients. It must not block. Nil means ready once attached.
	Ready func() error
	// LoginRequired makes every path but health and the console's files need a token or a client certificate.
	LoginRequired bool
	// Hosts are names, besides localhost and IP addresses, by which the node may be called without TLS.
	Hosts []string
	Log   zerolog.Logger
}

// Backend is the running node behind the API.
type Backend struct {
	Identity   meta.Identity
	Store      meta.Store
	Tenancy    *tenancy.Registry
	Access     *access.Registry
	ACLs       *acl.Registry
	Audit      *access.Audit
	Cluster    Cluster
	Partitions Partitions
	Stores     *offload.Service
	Ledgers    *ledgers.Client
	Meta       Meta  // Nil where etcd is external.
	Usage      Usage // Nil reports none.
	Archiving  *archiving.Service
	Schemas    *schemas.Service // Nil serves no /registry.
	Geo        *geo.Service
	Inspect    *inspect.Service
	Signals    *signals.Recorder
	PeerServer *peer.Server
	Peers      cluster.Caller
	// HoldsLocalStore reports whether the store called local is on that node's disk. Nil means on none.
	HoldsLocalStore func(ctx context.Context, node int32) (bool, error)
}

// Cluster is what the API needs of a *cluster.Cluster.
type Cluster interface {
	Self() cluster.Node
	Nodes() []cluster.NodeStatus
	ForgetNode(ctx context.Context, id cluster.NodeID) error
	Topic(namespace tenancy.NamespaceID, name string) (*cluster.Topic, bool)
	Topics(namespace tenancy.NamespaceID) []*cluster.Topic
	Unpurged(namespace tenancy.NamespaceID) int
	Sync(ctx context.Context) error
}

// Partitions is what the API needs of a *partition.Remote.
type Partitions interface {
	Describe(ctx context.Context, topic *cluster.Topic) ([]partition.Description, error)
	Offload(ctx context.Context, topic *cluster.Topic, free bool) (partition.Offloaded, error)
	UsesStore(ctx context.Context, store string) (bool, error)
}

// Handler answers health and metrics from the start, and the API once it is attached. Its server
// should set no write timeout, since an offload or a profile takes as long as it takes.
type Handler struct {
	options  Options
	mux      *http.ServeMux
	registry registryMuxes
	sessions sessions
	api      atomic.Pointer[http.ServeMux]
	backend  atomic.Pointer[Backend]
}

// New returns a handler that has no API yet.
func New(options Options) *Handler {
	h := &Handler{options: options, mux: http.NewServeMux(), sessions: sessions{byHash: map[sessionHash]*access.Identity{}}}
	h.addPages()
	return h
}

// Attach starts serving the API, and the calls that other nodes' APIs make. It is called once.
func (h *Handler) Attach(backend Backend) {
	h.backend.Store(&backend)
	h.api.Store(newAPI(backend, &h.sessions, h.options.Log))
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	h.mux.ServeHTTP(w, r)
}

func (h *Handler) serveReady(w http.ResponseWriter, _ *http.Request) {
	if err := h.ready(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func (h *Handler) ready() error {
	switch {
	case h.options.Ready != nil:
		return h.options.Ready()
	case h.api.Load() == nil:
		return errStarting
	}
	return nil
}

func (h *Handler) serveAPI(w http.ResponseWriter, r *http.Request) {
	if api := h.api.Load(); api != nil {
		if _, pattern := api.Handler(r); pattern == "" {
			w = unrouted{w}
		}
		api.ServeHTTP(w, r)
	} else if err := h.ready(); err != nil {
		refuse(w, http.StatusServiceUnavailable, fmt.Sprintf("this node is not ready (%v): try again, or call another with --server", err))
	} else {
		refuse(w, http.StatusServiceUnavailable, "this node does not serve the API: call a broker with --server")
	}
}
