package admin

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

// Store is an object store's description, and the policies that name it.
type Store struct {
	offload.StoreConfig
	UsedBy []string `json:"used_by"`
}

type storeInput struct {
	Store string `path:"store"`
}

type putStoreInput struct {
	Store string `path:"store"`
	Body  offload.StoreConfig
}

type deleteStoreInput struct {
	Store string `path:"store"`
	Force bool   `query:"force" doc:"Do not look in the bucket, and give up its dead and kept objects. A store that consumers or a policy need is still refused"`
}

// SweepRequest asks for a store to be swept now.
type SweepRequest struct {
	DryRun    bool   `json:"dry_run,omitempty" doc:"Only list what would be removed"`
	OlderThan string `json:"older_than,omitempty" doc:"Spare the uploads that began more recently, such as 90s or 7d. By default 1h"`
}

type sweepInput struct {
	Store string `path:"store"`
	Body  SweepRequest
}

func (a *api) addStores() {
	const all, one = "/v1/stores", "/v1/stores/{store}"
	serve(a, operation{http.MethodGet, all, "List object stores", requestTimeout}, a.listStores)
	serveChange(a, operation{http.MethodPost, all, "Try an object store, and define it", slowTimeout}, a.createStore)
	serve(a, operation{http.MethodGet, one, "Get an object store", requestTimeout}, a.getStore)
	serveChange(a, operation{http.MethodPut, one, "Change anything of an object store but its location", slowTimeout}, a.putStore)
	serveChange(a, operation{http.MethodDelete, one, "Forget an unused object store", slowTimeout}, a.deleteStore)
	serve(a, operation{http.MethodPost, one + "/check", "Try a write, a read and a delete in an object store, from this node", slowTimeout}, a.checkStore)
	serve(a, operation{http.MethodPost, one + "/sweep", "Remove what this cluster's abandoned uploads left in an object store", noTimeout}, a.sweepStore)
}

func (a *api) describeStore(config offload.StoreConfig) Store {
	store := Store{StoreConfig: config, UsedBy: []string{}}
	for _, use := range a.Tenancy.StoreUses(config.Name) {
		store.UsedBy = append(store.UsedBy, fmt.Sprintf("%s (%s)", use.Scope, use.Key))
	}
	return store
}

func (a *api) listStores(context.Context, *nothing) ([]Store, error) {
	stores := []Store{}
	for _, config := range a.Stores.Stores() {
		stores = append(stores, a.describeStore(config))
	}
	return stores, nil
}

func (a *api) getStore(_ context.Context, in *storeInput) (Store, error) {
	config, err := a.Stores.Store(in.Store)
	return a.describeStore(config), err
}

func (a *api) createStore(ctx context.Context, in *struct{ Body offload.StoreConfig }) (Outcome, error) {
	if strings.EqualFold(in.Body.Name, "none") {
		return Outcome{}, huma.Error400BadRequest("a store cannot be called none, which in a policy means no store")
	}
	if err := a.Stores.CreateStore(ctx, in.Body); err != nil {
		return Outcome{}, err
	}
	outcome := done("created store %s; a namespace uses it with offload.store=%s", in.Body.Name, in.Body.Name)
	if location, err := in.Body.Location(); err == nil && location.Dir != "" && len(a.Cluster.Nodes()) > 1 {
		outcome.Warnings = []string{"every broker must see this same directory, on a shared file system: a partition's next owner reads what the last one wrote"}
	}
	return outcome, nil
}

func (a *api) checkStore(ctx context.Context, in *storeInput) (Outcome, error) {
	return done("store %s took a write, a read and a delete", in.Store), a.Stores.Probe(ctx, in.Store)
}

func (a *api) putStore(ctx context.Context, in *putStoreInput) (Outcome, error) {
	if in.Body.Name != in.Store {
		return Outcome{}, huma.Error400BadRequest("a store cannot be renamed, since segments are found by its name")
	}
	if err := a.Tenancy.CheckStoreRegion(in.Store, in.Body.Where()); err != nil {
		return Outcome{}, err
	}
	return done("changed store %s", in.Store), a.Stores.UpdateStore(ctx, in.Body)
}

func (a *api) deleteStore(ctx context.Context, in *deleteStoreInput) (Outcome, error) {
	// Policies come first: once no broker has one that names the store, no upload to it can begin.
	if err := a.Tenancy.Sync(ctx); err != nil {
		return Outcome{}, err
	}
	store, err := a.getStore(ctx, &storeInput{in.Store})
	if err != nil {
		return Outcome{}, err
	}
	if len(store.UsedBy) > 0 {
		return Outcome{}, huma.Error409Conflict(fmt.Sprintf("store %s is named by %s: change or unset that first", in.Store, strings.Join(store.UsedBy, ", ")))
	}
	needs := a.Partitions.UsesStore
	if in.Force {
		needs = func(ctx context.Context, name string) (bool, error) { return partition.ReadsStore(ctx, a.Store, name) }
	}
	switch used, err := needs(ctx, in.Store); {
	case err != nil:
		return Outcome{}, err
	case used && !in.Force:
		return Outcome{}, huma.Error409Conflict(fmt.Sprintf(
			"store %s still holds segments of topics: wait until they have been deleted, or delete those topics; "+
				"force gives up objects that are only kept or await deletion", in.Store))
	case used:
		return Outcome{}, huma.Error409Conflict(fmt.Sprintf(
			"store %s still holds segments of topics: wait until retention has dropped them, or delete those topics", in.Store))
	}
	return done("deleted store %s", in.Store), a.Stores.DeleteStore(ctx, in.Store, in.Force)
}

func (a *api) sweepStore(ctx context.Context, in *sweepInput) (offload.Swept, error) {
	olderThan := partition.SweepAge
	if in.Body.OlderThan != "" {
		var err error
		if olderThan, err = tenancy.ParseTime(in.Body.OlderThan); err != nil {
			return offload.Swept{}, huma.Error400BadRequest("older than: " + err.Error())
		}
	}
	if err := a.Stores.Sync(ctx); err != nil {
		return offload.Swept{}, err
	}
	if err := a.Stores.CheckStore(in.Store); err != nil {
		return offload.Swept{}, err
	}
	swept, err := partition.Sweep(ctx, a.Store, a.Stores, in.Store, olderThan, in.Body.DryRun)
	if !in.Body.DryRun && (err == nil || swept.Removed > 0) {
		a.changed(ctx, fmt.Sprintf("swept store %s, and removed %d uploads", in.Store, swept.Removed))
	}
	if err != nil {
		return swept, huma.Error503ServiceUnavailable(err.Error() + "; running the sweep again is safe")
	}
	return swept, nil
}
