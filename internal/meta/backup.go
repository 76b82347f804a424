package meta

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// restoringKey exists while a restore is under way, and keeps Found from founding a cluster
	// on half of one. Its revision guards that restore's writes.
	restoringKey     = "restoring"
	restoringVersion = 1
	// restoreConcurrency bounds the transactions of a restore that are in flight.
	restoreConcurrency = 32
)

// Rewrite adapts one record of a backup to the restored cluster, whose identity has gone from
// before to after. It returns the value to store, or nil to drop the key.
type Rewrite func(kv KV, before, after Identity) ([]byte, error)

// Backup writes all keys, as they were at one moment, and returns how many there were.
func Backup(ctx context.Context, store Store, w io.Writer) (int, error) {
	all, _, err := store.List(ctx, "")
	if err == nil {
		err = writeDump(w, all)
	}
	if err != nil {
		return 0, fmt.Errorf("backing up the metadata: %w", err)
	}
	return len(all), nil
}

// Restore fills an empty store from a backup. The cluster keeps its ID and name, and gets new
// incarnations. Nothing is written unless the whole backup is sound, and no cluster can start on
// the store before all is written. A restore that was interrupted can be run again.
func Restore(ctx context.Context, store Store, r io.Reader, rewrites ...Rewrite) (Identity, error) {
	all, err := readDump(r)
	if err != nil {
		return Identity{}, err
	}
	identity, puts, err := planRestore(all, rewrites, time.Now())
	if err != nil {
		return Identity{}, err
	}
	guard, err := beginRestore(ctx, store)
	if err == nil {
		err = commitAll(ctx, store, guard, puts)
	}
	if err == nil {
		_, err = store.Commit(ctx, Txn{If: []Cond{guard}, Then: []Op{identity.put(), Delete(restoringKey)}})
	}
	if err != nil {
		return Identity{}, fmt.Errorf("restoring the metadata: %w", err)
	}
	return identity, nil
}

func planRestore(all []KV, rewrites []Rewrite, now time.Time) (Identity, []Op, error) {
	at := slices.IndexFunc(all, func(kv KV) bool { return kv.Key == IdentityKey })
	if at < 0 {
		return Identity{}, nil, errors.New("the backup holds no cluster: it has no identity")
	}
	before, err := decodeIdentity(all[at])
	if err != nil {
		return Identity{}, nil, err
	}
	after, err := before.renewed(now)
	if err != nil {
		return Identity{}, nil, err
	}
	var puts []Op
	for _, kv := range slices.Delete(all, at, at+1) {
		for _, rewrite := range rewrites {
			if kv.Value == nil {
				break
			}
			if kv.Value, err = rewrite(kv, before, after); err != nil {
				return Identity{}, nil, err
			}
		}
		if kv.Value != nil {
			puts = append(puts, Op{Key: kv.Key, Value: kv.Value})
		}
	}
	return after, puts, nil
}

// beginRestore claims the store, and clears away what an interrupted restore left.
func beginRestore(ctx context.Context, store Store) (Cond, error) {
	present, _, err := store.List(ctx, "")
	if err != nil {
		return Cond{}, err
	}
	guard := Cond{Key: restoringKey}
	var leftovers []Op
	for _, kv := range present {
		if kv.Key == restoringKey {
			guard.Revision = kv.Revision
		} else {
			leftovers = append(leftovers, Delete(kv.Key))
		}
	}
	if guard.Revision == 0 && len(present) > 0 {
		return Cond{}, errors.New("the store already holds a cluster: restore into an empty one")
	}
	guard.Revision, err = store.Commit(ctx, Txn{
		If:   []Cond{guard, {Key: IdentityKey}},
		Then: []Op{Put(restoringKey, restoringVersion, struct{}{})},
	})
	if err != nil {
		return Cond{}, err
	}
	return guard, commitAll(ctx, store, guard, leftovers)
}

// commitAll applies the operations in as few transactions as fit.
func commitAll(ctx context.Context, store Store, guard Cond, ops []Op) error {
	commits, ctx := errgroup.WithContext(ctx)
	commits.SetLimit(restoreConcurrency)
	for len(ops) > 0 {
		count := 1
		for count < min(len(ops), MaxTxnItems) && (Txn{If: []Cond{guard}, Then: ops[:count+1]}).Size() <= MaxTxnBytes {
			count++
		}
		txn := Txn{If: []Cond{guard}, Then: ops[:count]}
		ops = ops[count:]
		commits.Go(func() error {
			_, err := store.Commit(ctx, txn)
			return err
		})
	}
	return commits.Wait()
}
