package archiving

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

const (
	// janitorEvery is how often the controller looks whether a namespace has been deleted.
	janitorEvery = time.Second
	// janitorRest is how long it leaves a store alone that has failed.
	janitorRest = 15 * time.Second
)

// janitor removes what deleted namespaces have under state/ and parquet/.
type janitor struct {
	*Service
	version uint64 // Of the tenancy at the last look for records. Zero forces one.
	pending map[tenancy.NamespaceID]*cleanup
}

type cleanup struct {
	record
	topics map[cluster.TopicID]bool
	next   time.Time
	swept  bool // The next pass is the second.
}

func (j *janitor) look() {
	if !j.isController() {
		j.version, j.pending = 0, nil
	}
	if !j.leads() {
		return
	}
	ctx, cancel := context.WithTimeout(j.ctx, workTimeout)
	defer cancel()
	if version := j.options.Tenancy.Version() + 1; version != j.version && j.findDeleted(ctx) == nil {
		j.version = version
	}
	due := slices.DeleteFunc(slices.Collect(maps.Values(j.pending)), func(c *cleanup) bool { return time.Now().Before(c.next) })
	if len(due) == 0 {
		return
	}
	var finished sync.Map
	_ = inParallel(ctx, maxCleanups, due, func(ctx context.Context, c *cleanup) error { // Each failure is reported.
		if j.options.Cluster.Unpurged(c.ID) > 0 {
			return nil
		}
		if done, err := j.clean(ctx, c); err != nil {
			j.report("cleanup", c.dir(), err)
			c.next = time.Now().Add(janitorRest)
		} else if done {
			finished.Store(c.ID, true)
		}
		return nil
	})
	for id := range finished.Range {
		delete(j.pending, id.(tenancy.NamespaceID))
	}
}

func (j *janitor) findDeleted(ctx context.Context) error {
	records, err := j.records(ctx)
	if err != nil {
		return err
	}
	pending := map[tenancy.NamespaceID]*cleanup{}
	for _, r := range records {
		if known := j.pending[r.ID]; known != nil {
			known.record, pending[r.ID] = r, known
		} else if j.options.Tenancy.Gone(r.ID) {
			pending[r.ID] = &cleanup{record: r, topics: map[cluster.TopicID]bool{}}
		}
	}
	j.pending = pending
	return nil
}

// clean makes one pass over the stores, and after the second removes the record.
func (j *janitor) clean(ctx context.Context, c *cleanup) (done bool, err error) {
	end, err := j.keeper.namespaces.take(ctx, c.ID)
	if err != nil {
		return false, err
	}
	defer end()
	for _, store := range c.Stores {
		if err := j.cleanStore(ctx, c, store); err != nil && !isLost(err) {
			return false, err
		}
	}
	if !c.swept && len(c.Stores) > 0 {
		c.swept, c.next = true, time.Now().Add(zombieGrace)
		return false, nil
	}
	_, err = j.options.Store.Commit(ctx, meta.Txn{Then: []meta.Op{meta.Delete(recordKey(c.ID))}})
	return err == nil, err
}

// cleanStore removes the state last, since that says which topics were the namespace's.
func (j *janitor) cleanStore(ctx context.Context, c *cleanup, store string) error {
	bucket, writer := j.options.Stores.Bucket(store), j.writer(c.ID)
	if c.Claiming {
		return c.dir().Withdraw(ctx, bucket, writer)
	}
	saved, err := c.dir().Latest(ctx, bucket, writer)
	if err != nil {
		return err
	}
	for _, topic := range saved.Topics {
		c.topics[topic.ID] = true
	}
	for _, topic := range saved.Deleted {
		c.topics[topic.ID] = true
	}
	// A restore may have brought a topic back, under its old ID, since the last pass.
	if err := j.options.Cluster.Sync(ctx); err != nil {
		return err
	}
	maps.DeleteFunc(c.topics, func(id cluster.TopicID, _ bool) bool {
		topic, known := j.options.Cluster.TopicByID(id)
		return known && topic.Namespace != c.ID
	})
	if !c.Swept {
		if err := j.deleteLeftovers(ctx, c.record, store); err != nil {
			return err
		}
	}
	if err := j.deleteParquet(ctx, c.record, store, c.topics, nil); err != nil {
		return err
	}
	return c.dir().Remove(ctx, bucket, writer)
}
