package meta_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, store meta.Store, key, value string) meta.Revision {
	t.Helper()
	revision, err := store.Commit(t.Context(), meta.Txn{Then: []meta.Op{{Key: key, Value: []byte(value)}}})
	must(t, err)
	return revision
}

var errRefused = errors.New("refused by the sink")

// pickyCache refuses everything while it is told to.
type pickyCache struct {
	metatest.Cache
	refusing atomic.Bool
}

func (c *pickyCache) Reset(all []meta.KV) error {
	if c.refusing.Load() {
		return errRefused
	}
	return c.Cache.Reset(all)
}

func (c *pickyCache) Apply(events []meta.Event) error {
	if c.refusing.Load() {
		return errRefused
	}
	return c.Cache.Apply(events)
}

func TestFollowerListsAgainAfterCompaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cache := metatest.NewStore(), &metatest.Cache{}
		client := store.Client()
		follower, err := meta.Follow(t.Context(), client, "a/", cache, zerolog.Nop())
		must(t, err)
		client.SetAvailable(false)
		revision := put(t, store, "a/key", "missed")
		store.Compact()
		client.SetAvailable(true)
		must(t, follower.Await(t.Context(), revision))
		if got := cache.Values()["a/key"]; got != "missed" {
			t.Errorf("got %q", got)
		}
		follower.Close()
		if err := follower.Await(t.Context(), revision+1); !errors.Is(err, meta.ErrClosed) {
			t.Errorf("waiting on a closed follower: %v", err)
		}
	})
}

func TestFollowerNeverPassesAChangeThatItsSinkRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cache := metatest.NewStore(), &pickyCache{}
		follower, err := meta.Follow(t.Context(), store, "a/", cache, zerolog.Nop())
		must(t, err)
		defer follower.Close()
		cache.refusing.Store(true)
		put(t, store, "a/key", "refused at first")
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if err := follower.Sync(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("syncing a stale cache: %v", err)
		}
		if _, err := meta.Follow(t.Context(), store, "a/", cache, zerolog.Nop()); !errors.Is(err, errRefused) {
			t.Errorf("a first load that is refused: %v", err)
		}
		cache.refusing.Store(false)
		must(t, follower.Sync(t.Context()))
		if len(cache.Values()) != 1 {
			t.Errorf("got %v", cache.Values())
		}
	})
}

func TestContextBoundsOnlyTheFirstLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		follower, err := meta.Follow(ctx, store, "a/", &metatest.Cache{}, zerolog.Nop())
		must(t, err)
		defer follower.Close()
		store.SetAvailable(false)
		if _, err := meta.Follow(ctx, store, "a/", &metatest.Cache{}, zerolog.Nop()); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("following a store that is away: %v", err)
		}
		store.SetAvailable(true)
		must(t, follower.Await(t.Context(), put(t, store, "a/key", "")))
		must(t, follower.Await(t.Context(), put(t, store, "elsewhere", "")))
	})
}
