package access

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

const (
	// sweepInterval spaces the removal of dead records, which count for nothing meanwhile.
	sweepInterval = time.Minute
	// changeLanes is how many tenants can have a change under way through one node.
	changeLanes = 16
	// Hashing passwords takes at most one core in coresPerHasher.
	coresPerHasher = 4
)

// Options configures a Registry.
type Options struct {
	Store   meta.Store
	Tenancy *tenancy.Registry
	Audit   *Audit // Gets the failed logins. Changes are recorded by the callers, who know who made them.
	Log     zerolog.Logger
	Metrics prometheus.Registerer
}

// Registry is one node's view of all users, tokens and OIDC providers.
type Registry struct {
	options  Options
	follower *meta.Follower
	lanes    [changeLanes]chan struct{} // One is held during a change, so that a node does not conflict with itself.
	hashers  *semaphore.Weighted
	failures failures
	logins   *prometheus.CounterVec
	stop     context.CancelFunc
	sweeping sync.WaitGroup
	catchUps struct {
		begun atomic.Uint64
		turn  chan struct{}
		done  uint64 // The number of the last that succeeded. Guarded by turn.
	}

	version atomic.Uint64
	mu      sync.RWMutex
	records records
}

// Open loads the registry. ctx bounds only this call.
func Open(ctx context.Context, options Options) (*Registry, error) {
	r := &Registry{
		options: options, records: emptyRecords(),
		hashers: semaphore.NewWeighted(int64(max(1, runtime.GOMAXPROCS(0)/coresPerHasher))),
		logins: promauto.With(options.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_access_logins_total", Help: "Logins, by method and outcome.",
		}, []string{"method", "outcome"}),
	}
	r.catchUps.turn = make(chan struct{}, 1)
	for i := range r.lanes {
		r.lanes[i] = make(chan struct{}, 1)
	}
	var err error
	if r.follower, err = meta.Follow(ctx, options.Store, keyPrefix, sink{r}, options.Log); err != nil {
		return nil, fmt.Errorf("loading users: %w", err)
	}
	if err := r.makeSecret(ctx); err != nil {
		r.follower.Close()
		return nil, fmt.Errorf("making the key for salts: %w", err)
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.stop = stop
	r.sweeping.Go(func() { r.sweepOften(life) })
	return r, nil
}

func (r *Registry) makeSecret(ctx context.Context) error {
	if r.secret() != nil {
		return nil
	}
	_, err := r.options.Store.Commit(ctx, meta.Txn{
		If:   []meta.Cond{{Key: secretKey}},
		Then: []meta.Op{meta.Put(secretKey, recordVersion, secretRecord{Key: []byte(rand.Text())})},
	})
	if err != nil && !errors.Is(err, meta.ErrConflict) {
		return err
	}
	return r.follower.Sync(ctx)
}

func (r *Registry) secret() []byte {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.records.secret
}

// Close stops following the store.
func (r *Registry) Close() {
	r.stop()
	r.sweeping.Wait()
	r.follower.Close()
}

// Sync returns once this registry, and its tenancy, show every change that was made before the call.
func (r *Registry) Sync(ctx context.Context) error {
	// In this order, no record is newer than the view of its tenant.
	if err := r.follower.Sync(ctx); err != nil {
		return err
	}
	return r.options.Tenancy.Sync(ctx)
}

// CatchUp is Sync for callers who have yet to log in. They take turns and share the result, so that
// no number of them loads the store. It does not wait for a store that is known to be away.
func (r *Registry) CatchUp(ctx context.Context) error {
	if !r.options.Store.Available() {
		return nil
	}
	earlier := r.catchUps.begun.Load()
	select {
	case r.catchUps.turn <- struct{}{}:
		defer func() { <-r.catchUps.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.catchUps.done > earlier {
		return nil
	}
	number := r.catchUps.begun.Add(1)
	if err := r.Sync(ctx); err != nil {
		return err
	}
	r.catchUps.done = number
	return nil
}

// Version rises with every change to users, tokens or providers. Read it before what it is to guard.
func (r *Registry) Version() uint64 { return r.version.Load() }

// A plan decides a change from the records, which it may read but not keep, and may edit the head.
// It runs again if another node changed the tenant's records first.
type plan func(head *headRecord) ([]meta.Op, error)

// errHeadOnly, from a plan, asks for its head to be stored although it has no operations.
var errHeadOnly = errors.New("only the head changes")

// change commits a plan on the condition that nothing of the tenant changed since it was made.
func (r *Registry) change(ctx context.Context, tenant string, decide plan) error {
	lane := r.lanes[crc32.ChecksumIEEE([]byte(tenant))%changeLanes]
	select {
	case lane <- struct{}{}:
		defer func() { <-lane }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		if err := r.Sync(ctx); err != nil {
			return err
		}
		txn, err := r.prepare(tenant, decide)
		if err != nil || len(txn.Then) == 0 {
			return err
		}
		revision, err := r.options.Store.Commit(ctx, txn)
		if errors.Is(err, meta.ErrConflict) {
			continue
		}
		if err != nil {
			return err
		}
		if err := r.follower.Await(ctx, revision); err != nil {
			return fmt.Errorf("the change is stored, but this node does not show it yet: %w", err)
		}
		return nil
	}
}

func (r *Registry) prepare(tenant string, decide plan) (meta.Txn, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	key, head := headPrefix+tenant, r.records.heads[tenant]
	unchanged := meta.Cond{Key: key, Revision: head.revision}
	head.Retired = maps.Clone(head.Retired)
	if info, found := r.options.Tenancy.Tenant(tenant); found && info.ID > head.TenantID {
		if head.TenantID != 0 {
			head = headRecord{Floor: info.Created} // The name was another tenant's.
		}
		head.TenantID = info.ID
	}
	ops, err := decide(&head)
	if !errors.Is(err, errHeadOnly) && (err != nil || len(ops) == 0) {
		return meta.Txn{}, err
	}
	return meta.Txn{If: []meta.Cond{unchanged}, Then: append(ops, meta.Put(key, recordVersion, head))}, nil
}

// liveTenant reports whether the tenant of that name is the one with that ID, and is not deleted.
func (r *Registry) liveTenant(name string, id tenancy.TenantID) bool {
	info, found := r.options.Tenancy.Tenant(name)
	return found && info.ID == id && !info.Deleted
}

// deadTenant is not the opposite of liveTenant: a tenant that this node has yet to see is neither.
func (r *Registry) deadTenant(name string, id tenancy.TenantID) bool {
	info, found := r.options.Tenancy.Tenant(name)
	return found && (info.ID > id || info.ID == id && info.Deleted)
}

func (r *Registry) sweepOften(ctx context.Context) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if err := r.Sweep(ctx); err != nil && ctx.Err() == nil {
			r.options.Log.Warn().Err(err).Msg("cannot remove expired tokens and the users of deleted tenants")
		}
	}
}

// Sweep removes from the store the users and tokens of deleted tenants, and expired tokens.
func (r *Registry) Sweep(ctx context.Context) error {
	for _, tenant := range r.tenantsWithDead() {
		if err := r.SweepTenant(ctx, tenant); err != nil {
			return err
		}
	}
	return nil
}

// SweepTenant is Sweep for one tenant.
func (r *Registry) SweepTenant(ctx context.Context, tenant string) (err error) {
	for more := true; more && err == nil; {
		err = r.change(ctx, tenant, func(*headRecord) ([]meta.Op, error) {
			ops := r.deadLocked(tenant)
			batch := min(len(ops), meta.MaxTxnItems-1)
			more = batch < len(ops)
			return ops[:batch], nil
		})
	}
	return err
}

func (r *Registry) tenantsWithDead() (tenants []string) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for tenant := range r.records.heads {
		if len(r.deadLocked(tenant)) > 0 {
			tenants = append(tenants, tenant)
		}
	}
	return tenants
}

// deadLocked returns the operations that remove a tenant's dead records.
func (r *Registry) deadLocked(tenant string) (ops []meta.Op) {
	now := time.Now()
	for _, token := range r.records.tokensOf[tenant] {
		if !now.Before(token.Expires) || r.deadTenant(tenant, token.TenantID) {
			ops = append(ops, meta.Delete(token.key()))
		}
	}
	for _, user := range r.records.users[tenant] {
		if r.deadTenant(tenant, user.TenantID) {
			ops = append(ops, meta.Delete(user.key()))
		}
	}
	return ops
}
