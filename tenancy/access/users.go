package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// Every node keeps all users in memory, and no tenant may fill the metadata store.
const (
	MaxUsersPerTenant = 1000
	MaxRolesPerUser   = 256
	maxRetiredNames   = 256
)

// User describes a user. It holds no secret.
type User struct {
	Tenant, Name string
	TenantAdmin  bool
	Roles        map[string]Role // By the name of a namespace of its tenant.
	Home         string          // Empty if it has none, or that has been deleted.
	Iterations   map[Method]int  // Of each verifier. Empty without a password.
	// PasswordWithin is the namespace to which a password is confined, since an admin of that alone set it.
	PasswordWithin string
	Created        time.Time
}

// UserChange sets what it names, and leaves the rest.
type UserChange struct {
	Roles       map[string]Role // By the name of a namespace. Zero takes the user's roles there away.
	TenantAdmin *bool
	// Home is the name of a namespace. A user who has no home, and roles in just one namespace, gets that.
	Home     *string
	Password *string // Empty removes the password.
	// RevokeCertificates refuses the certificates that have been issued so far.
	RevokeCertificates bool
	// Disconnect ends the user's connections, which a new password alone does not.
	Disconnect bool
}

// userLocked finds a user of a live tenant, or returns nil.
func (r *Registry) userLocked(tenant, name string) *userRecord {
	if user := r.records.users[tenant][name]; user != nil && r.liveTenant(tenant, user.TenantID) {
		return user
	}
	return nil
}

func noSuchUser(name Name) error {
	return tenancy.Errorf(tenancy.ErrNotFound, "user %s does not exist: see `terrace user list %s`", name, name.Tenant)
}

// namespace finds a live namespace, or returns nil.
func (r *Registry) namespace(id tenancy.NamespaceID) *tenancy.Namespace {
	if n, found := r.options.Tenancy.Namespace(id); found && !n.Deleted {
		return n
	}
	return nil
}

func (r *Registry) describe(record *userRecord) User {
	user := User{
		Tenant: record.Tenant, Name: record.Name, TenantAdmin: record.TenantAdmin, Created: record.Created,
		Roles: map[string]Role{}, Iterations: map[Method]int{},
	}
	for id, role := range record.Roles {
		if n := r.namespace(id); n != nil {
			user.Roles[n.Name] = role
		}
	}
	if n := r.namespace(record.Home); n != nil {
		user.Home = n.Name
	}
	for method, verifier := range record.Verifiers {
		user.Iterations[method] = verifier.Iterations
		if n := r.namespace(verifier.Within); n != nil {
			user.PasswordWithin = n.Name
		}
	}
	return user
}

// Users returns a tenant's users, sorted by name.
func (r *Registry) Users(tenant string) []User {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var users []User
	for name := range r.records.users[tenant] {
		if record := r.userLocked(tenant, name); record != nil {
			users = append(users, r.describe(record))
		}
	}
	slices.SortFunc(users, func(a, b User) int { return strings.Compare(a.Name, b.Name) })
	return users
}

// User finds "tenant/user".
func (r *Registry) User(path string) (User, error) {
	name, err := ParseUser(path)
	if err != nil {
		return User{}, err
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	record := r.userLocked(name.Tenant, name.User)
	if record == nil {
		return User{}, noSuchUser(name)
	}
	return r.describe(record), nil
}

// CreateUser makes "tenant/user".
func (r *Registry) CreateUser(ctx context.Context, path string, change UserChange) error {
	return r.putUser(ctx, path, change, func(name Name, head *headRecord) (*userRecord, error) {
		if r.userLocked(name.Tenant, name.User) != nil {
			return nil, tenancy.Errorf(tenancy.ErrConflict, "user %s already exists: change it with `terrace user set`", name)
		}
		return r.newUserLocked(name, head)
	})
}

// SetUser applies all of a change to "tenant/user", or none of it.
func (r *Registry) SetUser(ctx context.Context, path string, change UserChange) error {
	return r.putUser(ctx, path, change, func(name Name, _ *headRecord) (*userRecord, error) {
		if old := r.userLocked(name.Tenant, name.User); old != nil {
			return r.copyOf(old), nil
		}
		return nil, noSuchUser(name)
	})
}

// putUser stores a change to the record that start returns.
func (r *Registry) putUser(ctx context.Context, path string, change UserChange, start func(Name, *headRecord) (*userRecord, error)) error {
	name, err := ParseUser(path)
	if err != nil {
		return err
	}
	var verifiers, bare map[Method]Verifier
	if change.Password != nil && *change.Password != "" {
		if verifiers, err = r.verifiersFor(ctx, name.Tenant, name.User, *change.Password); err != nil {
			return err
		}
		if bare, err = r.verifiersFor(ctx, "", name.User, *change.Password); err != nil {
			return err
		}
	}
	return r.change(ctx, name.Tenant, func(head *headRecord) ([]meta.Op, error) {
		user, err := start(name, head)
		if err == nil {
			err = r.grant(user, change)
		}
		if err != nil {
			return nil, err
		}
		if change.Password != nil {
			user.Verifiers, user.BareVerifiers = verifiers, bare
		}
		if change.RevokeCertificates {
			user.CertificatesAfter = time.Now().UTC()
		}
		if change.Disconnect {
			user.Disconnections++
		}
		return []meta.Op{user.put()}, nil
	})
}

func (r *Registry) newUserLocked(name Name, head *headRecord) (*userRecord, error) {
	if !r.liveTenant(name.Tenant, head.TenantID) {
		return nil, tenancy.Errorf(tenancy.ErrNotFound, "tenant %s does not exist: create it with `terrace tenant create`", name.Tenant)
	}
	count := 0
	for _, user := range r.records.users[name.Tenant] {
		if user.TenantID == head.TenantID {
			count++
		}
	}
	if count >= MaxUsersPerTenant {
		return nil, tenancy.Errorf(tenancy.ErrConflict, "tenant %s has its limit of %d users: delete one first", name.Tenant, MaxUsersPerTenant)
	}
	return &userRecord{
		Tenant: name.Tenant, TenantID: head.TenantID, Name: name.User, ID: rand.Text(), Created: time.Now().UTC(),
		Roles: map[tenancy.NamespaceID]Role{}, Verifiers: map[Method]Verifier{}, CertificatesAfter: head.retiredAt(name.User),
	}, nil
}

// copyOf returns a record that may be edited, without the roles in deleted namespaces.
func (r *Registry) copyOf(old *userRecord) *userRecord {
	user := *old
	user.Roles, user.Verifiers = map[tenancy.NamespaceID]Role{}, map[Method]Verifier{}
	maps.Copy(user.Verifiers, old.Verifiers)
	user.BareVerifiers = maps.Clone(old.BareVerifiers)
	for id, role := range old.Roles {
		if !r.options.Tenancy.Gone(id) {
			user.Roles[id] = role
		}
	}
	return &user
}

// grant applies the rights in a change. A home stays when its role or its namespace goes, so that
// the user's clients are refused and not led elsewhere.
func (r *Registry) grant(user *userRecord, change UserChange) error {
	for _, name := range slices.Sorted(maps.Keys(change.Roles)) {
		n, err := r.options.Tenancy.Lookup(user.Tenant + "/" + name)
		if err != nil {
			return err
		}
		if user.Roles[n.ID] = change.Roles[name]; user.Roles[n.ID] == 0 {
			delete(user.Roles, n.ID)
		}
	}
	if len(user.Roles) > MaxRolesPerUser {
		return tenancy.Errorf(tenancy.ErrConflict, "a user may have roles in %d namespaces: remove some, or make it a tenant admin", MaxRolesPerUser)
	}
	if change.TenantAdmin != nil {
		user.TenantAdmin = *change.TenantAdmin
	}
	if change.Home == nil {
		if user.Home == 0 && len(user.Roles) == 1 {
			user.Home = slices.Collect(maps.Keys(user.Roles))[0]
		}
		return nil
	}
	n, err := r.options.Tenancy.Lookup(user.Tenant + "/" + *change.Home)
	if err != nil {
		return err
	}
	if user.Roles[n.ID] == 0 && !user.TenantAdmin {
		return tenancy.Errorf(tenancy.ErrInvalid, "%s cannot be the home of a user who has no role there: add --role %s=ROLE", n, n.Name)
	}
	user.Home = n.ID
	return nil
}

// DeleteUser removes "tenant/user" and its tokens. Its certificates stay refused if the name is used again.
func (r *Registry) DeleteUser(ctx context.Context, path string) error {
	name, err := ParseUser(path)
	if err != nil {
		return err
	}
	return r.change(ctx, name.Tenant, func(head *headRecord) ([]meta.Op, error) {
		user := r.userLocked(name.Tenant, name.User)
		if user == nil {
			return nil, noSuchUser(name)
		}
		return r.removeLocked(user, head), nil
	})
}

func (r *Registry) removeLocked(user *userRecord, head *headRecord) []meta.Op {
	head.retire(user.Name)
	return append(deleteAll(r.tokensLocked(user.Tenant, user.Name, user.ID)), meta.Delete(user.key()))
}

// RevokeOperator refuses the certificates that have been issued so far to an operator of that name,
// and removes its tokens. Operators have no record: holding a certificate or a token makes one.
func (r *Registry) RevokeOperator(ctx context.Context, name string) error {
	if err := checkUserName(name); err != nil {
		return err
	}
	return r.change(ctx, "", func(head *headRecord) ([]meta.Op, error) {
		head.retire(name)
		return deleteAll(r.tokensLocked("", name, "")), errHeadOnly
	})
}

func (h *headRecord) retire(name string) {
	if h.Retired == nil {
		h.Retired = map[string]time.Time{}
	}
	if h.Retired[name] = time.Now().UTC(); len(h.Retired) <= maxRetiredNames {
		return
	}
	oldest := slices.MinFunc(slices.Collect(maps.Keys(h.Retired)), func(a, b string) int {
		return cmp.Or(h.Retired[a].Compare(h.Retired[b]), strings.Compare(a, b))
	})
	h.Floor = h.retiredAt(oldest)
	delete(h.Retired, oldest)
}

// retiredAt returns a time since which nobody has given up the name.
func (h *headRecord) retiredAt(name string) time.Time {
	if at := h.Retired[name]; at.After(h.Floor) {
		return at
	}
	return h.Floor
}
