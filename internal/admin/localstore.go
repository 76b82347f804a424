package admin

import (
	"context"
	"fmt"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/offload"
)

type forgetNodeInput struct {
	Node           int32 `path:"node" minimum:"0"`
	LoseLocalStore bool  `query:"lose_local_store" doc:"Go ahead though the node holds the store called local, and that is in use"`
}

// localStoreUse says what would be lost with a node because the local store is on its disk, or returns "".
func (a *api) localStoreUse(ctx context.Context, node int32) (string, error) {
	if a.HoldsLocalStore == nil {
		return "", nil
	}
	if holds, err := a.HoldsLocalStore(ctx, node); err != nil || !holds {
		return "", err
	}
	if err := a.Tenancy.Sync(ctx); err != nil {
		return "", err
	}
	store, err := a.getStore(ctx, &storeInput{offload.LocalStore})
	if err != nil {
		return "", err
	}
	holds := fmt.Sprintf("node %d holds the only copy of the store called %s", node, offload.LocalStore)
	if len(store.UsedBy) > 0 {
		return fmt.Sprintf("%s, which is named by %s: choose another offload.store there", holds, strings.Join(store.UsedBy, ", ")), nil
	}
	if used, err := a.Partitions.UsesStore(ctx, offload.LocalStore); err != nil || !used {
		return "", err
	}
	return holds + ", which has segments of topics: keep the node until retention has dropped them, or delete those topics", nil
}

// keepLocalStore refuses to retire the node whose disk holds the local store, while that is in use.
func (a *api) keepLocalStore(ctx context.Context, in *forgetNodeInput) error {
	if in.LoseLocalStore {
		return nil
	}
	use, err := a.localStoreUse(ctx, in.Node)
	if use != "" {
		return huma.Error409Conflict(use + "; if its disk is gone for good, pass --lose-local-store")
	}
	return err
}

// localStoreWarnings is for the steps that come first in retiring a node, and lose nothing themselves.
func (a *api) localStoreWarnings(ctx context.Context, node int32) []string {
	switch use, err := a.localStoreUse(ctx, node); {
	case err != nil:
		return []string{fmt.Sprintf("cannot tell whether node %d holds the store called %s: %v", node, offload.LocalStore, err)}
	case use != "":
		return []string{"do not retire this node yet: " + use}
	}
	return nil
}
