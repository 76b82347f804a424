package geo

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// The keys of this package. Each value is recordVersion, then JSON.
//
//	geo/remotes/<name>                              Remote
//	geo/notes/<namespace>/events                    the latest gaps and tails that were set aside
//	geo/notes/<namespace>/schemas                   empty: the schemas here are the replicated ones
//	geo/notes/<namespace>/instance/<remote>/<hash>  empty: which namespace of that name the remote had
//	geo/notes/<namespace>/topics/<remote>/<topic>   empty: that topic has had its counterpart here
const (
	recordVersion = 1
	remotesPrefix = "geo/remotes/"
	notesPrefix   = "geo/notes/"

	maxRemotes     = 64
	maxRemoteURLs  = 8
	maxRemoteBytes = 32 << 10
)

// Remote says how to reach another cluster, and how to know it. It holds no secret.
type Remote struct {
	Name string   `json:"name"`
	URLs []string `json:"urls"`
	CA   string   `json:"ca,omitempty"` // Its authority's certificates, in PEM form.
}

// remotes is this node's copy of the remotes in etcd. It is a meta.Sink.
type remotes struct {
	connect func(Remote) (*client, error)
	current atomic.Pointer[map[string]*client] // Never changed in place.
}

func (r *remotes) all() map[string]*client {
	if current := r.current.Load(); current != nil {
		return *current
	}
	return nil
}

func (r *remotes) Reset(all []meta.KV) error {
	var events []meta.Event
	for name := range r.all() {
		if key := remotesPrefix + name; !slices.ContainsFunc(all, func(kv meta.KV) bool { return kv.Key == key }) {
			events = append(events, meta.Event{KV: meta.KV{Key: key}, Deleted: true})
		}
	}
	for _, kv := range all {
		events = append(events, meta.Event{KV: kv})
	}
	return r.Apply(events)
}

func (r *remotes) Apply(events []meta.Event) error {
	next := map[string]*client{}
	maps.Copy(next, r.all())
	defer r.current.Store(&next)
	for _, event := range events {
		name := strings.TrimPrefix(event.Key, remotesPrefix)
		if old := next[name]; old != nil {
			if old.revision == event.Revision {
				continue
			}
			old.close()
			delete(next, name)
		}
		if event.Deleted {
			continue
		}
		err := meta.Take(event.KV, recordVersion, func(remote *Remote) error {
			c, err := r.connect(*remote)
			if err == nil {
				c.revision, next[name] = event.Revision, c
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func invalidf(format string, args ...any) error {
	return tenancy.Errorf(tenancy.ErrInvalid, format, args...)
}

// checked returns a remote as it is stored. With secure, this cluster has certificates.
func (r Remote) checked(self string, secure bool) (_ Remote, err error) {
	if r.Name, err = tenancy.ParseCluster(r.Name); err != nil {
		return r, err
	}
	switch {
	case r.Name == self:
		return r, invalidf("%s is this cluster's own name: each cluster needs another, from --cluster-name when it is founded", self)
	case len(r.URLs) == 0 || len(r.URLs) > maxRemoteURLs:
		return r, invalidf("a remote takes 1 to %d addresses, such as --url https://%s.example:9680", maxRemoteURLs, r.Name)
	case secure && r.CA == "":
		return r, invalidf("this cluster has certificates, so it knows a remote by its authority: give --ca with the ca.crt of %s", r.Name)
	case !secure && r.CA != "":
		return r, invalidf("this cluster has no --certs-dir, so it cannot prove itself to one that has: give both clusters certificates")
	case secure:
		authority, err := certs.ParseForeign(r.CA)
		if err != nil {
			return r, invalidf("--ca cannot be used: %v", err)
		}
		r.CA = authority.PEM()
	}
	r.URLs = slices.Clone(r.URLs)
	for i, address := range r.URLs {
		if r.URLs[i], err = checkURL(address, secure); err != nil {
			return r, err
		}
	}
	if len(meta.Put("", recordVersion, r).Value) > maxRemoteBytes {
		return r, invalidf("a remote's addresses and authorities may take %d KiB", maxRemoteBytes>>10)
	}
	return r, nil
}

// checkURL never repeats an address that may hold a secret.
func checkURL(address string, secure bool) (string, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" ||
		u.User != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return "", invalidf("a remote's address is http://host:port or https://host:port, with no credentials or path")
	case secure && u.Scheme == "http":
		return "", invalidf("this cluster has certificates, so it replicates only over TLS: write https://%s", u.Host)
	case !secure && u.Scheme == "https":
		return "", invalidf("this cluster has no --certs-dir, so it cannot prove itself to https://%s: give both clusters certificates", u.Host)
	}
	return u.Scheme + "://" + u.Host, nil
}

// AddRemote stores a remote, in place of any of that name. It does not call it: Greet does.
func (s *Service) AddRemote(ctx context.Context, remote Remote) (Remote, error) {
	remote, err := remote.checked(s.self, s.options.Keyring != nil)
	if err != nil {
		return remote, err
	}
	if err := s.follower.Sync(ctx); err != nil {
		return remote, err
	}
	known := s.remotes.all()
	if known[remote.Name] == nil && len(known) >= maxRemotes {
		return remote, tenancy.Errorf(tenancy.ErrConflict, "the cluster has its limit of %d remotes: remove one first", maxRemotes)
	}
	txn := meta.Txn{Then: []meta.Op{meta.Put(remotesPrefix+remote.Name, recordVersion, remote)}}
	if authority, err := certs.ParseForeign(remote.CA); err == nil {
		const shared = "cluster %s has the same authority, so either could pass for the other: each cluster needs its own `terrace certs init`"
		if authority.Overlaps(s.options.Keyring.Own()) {
			return remote, invalidf(shared, s.self)
		}
		for name, other := range known {
			if name != remote.Name && other.authority != nil && authority.Overlaps(other.authority) {
				return remote, invalidf(shared, name)
			}
		}
	}
	return remote, s.commitRemotes(ctx, txn)
}

// RemoveRemote ends all replication with a cluster, and its credential. Without force it refuses
// one that a namespace lists.
func (s *Service) RemoveRemote(ctx context.Context, name string, force bool) error {
	name, err := tenancy.ParseCluster(name)
	if err != nil {
		return err
	}
	if err := s.follower.Sync(ctx); err != nil {
		return err
	}
	if s.remotes.all()[name] == nil {
		return tenancy.Errorf(tenancy.ErrNotFound, "there is no remote %s: see `terrace geo remote list`", name)
	}
	if users := s.namespacesWith(name); len(users) > 0 && !force {
		return tenancy.Errorf(tenancy.ErrConflict, "the %s of %s names %s: take it out of every namespace that `terrace geo status` lists it for, or pass --force",
			tenancy.KeyGeoClusters, users[0], name)
	}
	return s.commitRemotes(ctx, meta.Txn{Then: []meta.Op{meta.Delete(remotesPrefix + name)}})
}

func (s *Service) commitRemotes(ctx context.Context, txn meta.Txn) error {
	revision, err := s.options.Store.Commit(ctx, txn)
	if err != nil {
		return err
	}
	return s.follower.Await(ctx, revision)
}

// Sync returns once this node knows of every change of the remotes that was made before the call.
func (s *Service) Sync(ctx context.Context) error { return s.follower.Sync(ctx) }

func (s *Service) namespacesWith(remote string) []*tenancy.Namespace {
	return slices.DeleteFunc(s.options.Tenancy.Namespaces(), func(n *tenancy.Namespace) bool {
		return n.Deleted || !n.Policy.Geo.Clusters.Has(remote)
	})
}

// client returns errNoRemote for a cluster that was not added.
func (s *Service) client(remote string) (*client, error) {
	if c := s.remotes.all()[remote]; c != nil {
		return c, nil
	}
	return nil, fmt.Errorf("%w: run `terrace geo remote add %s`", errNoRemote, remote)
}

// RemoteStatus is a remote, and how a call to it has just gone.
type RemoteStatus struct {
	Name       string    `json:"name"`
	URLs       []string  `json:"urls"`
	TLS        bool      `json:"tls"`
	State      LinkState `json:"state"`
	Error      string    `json:"error,omitempty"`
	Namespaces int       `json:"namespaces" doc:"Those that list it in geo.clusters"`
}

// Remotes calls each remote, and returns them by name.
func (s *Service) Remotes(ctx context.Context) []RemoteStatus {
	known := s.remotes.all()
	statuses := make([]RemoteStatus, len(known))
	var asking sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(known)) {
		asking.Go(func() {
			err := s.Greet(ctx, name)
			statuses[i] = RemoteStatus{name, known[name].URLs, known[name].authority != nil, stateAfter(err), "", len(s.namespacesWith(name))}
			if err != nil {
				statuses[i].Error = err.Error()
			}
		})
	}
	asking.Wait()
	return statuses
}

// Greet returns nil if a remote answers, is the cluster that it is taken for, and accepts this one.
func (s *Service) Greet(ctx context.Context, remote string) error {
	c, err := s.client(remote)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		_, err = call[struct{}](ctx, c, "hello", struct{}{})
	}
	return err
}
