package access

import (
	"strings"
	"time"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// The records in the metadata store, each a version byte and JSON:
//
//	access/secret                 the cluster's key for making salts
//	access/heads/<tenant>         written by each of a tenant's changes, which makes those serial
//	access/users/<tenant>/<name>
//	access/tokens/<id>
//	access/providers/<name>
//
// Operators and providers belong to the tenant "", whose head is access/heads/.
const (
	recordVersion  = 1
	keyPrefix      = "access/"
	secretKey      = keyPrefix + "secret"
	headPrefix     = keyPrefix + "heads/"
	userPrefix     = keyPrefix + "users/"
	tokenPrefix    = keyPrefix + "tokens/"
	providerPrefix = keyPrefix + "providers/"
)

type secretRecord struct {
	Key []byte `json:"key"`
}

// A headRecord outlives its tenant. Certificates carry only names, so it remembers when names were
// given up: a certificate from before then belongs to an earlier holder.
type headRecord struct {
	TenantID tenancy.TenantID     `json:"tenant_id,omitempty"`
	Retired  map[string]time.Time `json:"retired,omitempty"`
	Floor    time.Time            `json:"floor,omitzero"` // Stands in for what Retired has had to forget.
	revision meta.Revision
}

type userRecord struct {
	Tenant      string                       `json:"tenant"`
	TenantID    tenancy.TenantID             `json:"tenant_id"`
	Name        string                       `json:"name"`
	ID          string                       `json:"id"` // Random, and so new when a name is used again.
	Created     time.Time                    `json:"created"`
	TenantAdmin bool                         `json:"tenant_admin,omitempty"`
	Roles       map[tenancy.NamespaceID]Role `json:"roles,omitempty"`
	Home        tenancy.NamespaceID          `json:"home,omitempty"`
	Verifiers   map[Method]Verifier          `json:"verifiers,omitempty"`
	// BareVerifiers are for the same passwords, under the salt that all holders of the name share.
	BareVerifiers map[Method]Verifier `json:"bare_verifiers,omitempty"`
	// CertificatesAfter refuses the certificates that were issued up to then.
	CertificatesAfter time.Time `json:"certificates_after,omitzero"`
	// Disconnections counts the times that all of the user's sessions were ended.
	Disconnections int `json:"disconnections,omitempty"`
}

type tokenRecord struct {
	ID       string           `json:"id"`
	Hash     []byte           `json:"sha256"`
	Tenant   string           `json:"tenant,omitempty"`
	TenantID tenancy.TenantID `json:"tenant_id,omitempty"`
	User     string           `json:"user"`
	UserID   string           `json:"user_id,omitempty"`
	// Namespace, if it is set, is the only one where the token has rights.
	Namespace   string              `json:"namespace,omitempty"`
	NamespaceID tenancy.NamespaceID `json:"namespace_id,omitempty"`
	Note        string              `json:"note,omitempty"`
	Created     time.Time           `json:"created"`
	Expires     time.Time           `json:"expires"`
}

type providerRecord struct {
	Provider
	revision meta.Revision
	keys     *keyCache
}

func (u *userRecord) key() string  { return userPrefix + u.Tenant + "/" + u.Name }
func (u *userRecord) put() meta.Op { return meta.Put(u.key(), recordVersion, u) }
func (t *tokenRecord) key() string { return tokenPrefix + t.ID }

// records is the decoded content of the store. The records themselves are immutable.
type records struct {
	secret    []byte
	heads     map[string]headRecord
	users     index[*userRecord] // By tenant, then name.
	namesakes index[*userRecord] // By name, then tenant.
	tokens    map[string]*tokenRecord
	tokensOf  index[*tokenRecord] // By tenant, then ID.
	providers map[string]*providerRecord
}

type index[T any] map[string]map[string]T

func (x index[T]) put(outer, inner string, value T) {
	if x[outer] == nil {
		x[outer] = map[string]T{}
	}
	x[outer][inner] = value
}

func (x index[T]) remove(outer, inner string) {
	if delete(x[outer], inner); len(x[outer]) == 0 {
		delete(x, outer)
	}
}

func emptyRecords() records {
	return records{
		heads: map[string]headRecord{}, users: index[*userRecord]{}, namesakes: index[*userRecord]{},
		tokens: map[string]*tokenRecord{}, tokensOf: index[*tokenRecord]{}, providers: map[string]*providerRecord{},
	}
}

// apply takes in one change.
func (r *records) apply(event meta.Event) error {
	if event.Deleted {
		r.remove(event.Key)
		return nil
	}
	switch key, kv := event.Key, event.KV; {
	case key == secretKey:
		return meta.Take(kv, recordVersion, func(secret *secretRecord) error {
			r.secret = secret.Key
			return nil
		})
	case strings.HasPrefix(key, headPrefix):
		return meta.Take(kv, recordVersion, func(head *headRecord) error {
			head.revision = kv.Revision
			r.heads[key[len(headPrefix):]] = *head
			return nil
		})
	case strings.HasPrefix(key, userPrefix):
		return meta.Take(kv, recordVersion, func(user *userRecord) error {
			r.users.put(user.Tenant, user.Name, user)
			r.namesakes.put(user.Name, user.Tenant, user)
			return nil
		})
	case strings.HasPrefix(key, tokenPrefix):
		return meta.Take(kv, recordVersion, func(token *tokenRecord) error {
			r.tokens[token.ID] = token
			r.tokensOf.put(token.Tenant, token.ID, token)
			return nil
		})
	case strings.HasPrefix(key, providerPrefix):
		return meta.Take(kv, recordVersion, func(provider *Provider) error {
			r.providers[provider.Name] = &providerRecord{Provider: *provider, revision: kv.Revision, keys: newKeyCache()}
			return nil
		})
	}
	return nil
}

func (r *records) remove(key string) {
	if path, found := strings.CutPrefix(key, userPrefix); found {
		tenant, name, _ := strings.Cut(path, "/")
		r.users.remove(tenant, name)
		r.namesakes.remove(name, tenant)
	} else if id, found := strings.CutPrefix(key, tokenPrefix); found && r.tokens[id] != nil {
		r.tokensOf.remove(r.tokens[id].Tenant, id)
		delete(r.tokens, id)
	} else if name, found := strings.CutPrefix(key, providerPrefix); found {
		delete(r.providers, name)
	}
}

// sink keeps a registry's records in step with the store.
type sink struct{ registry *Registry }

func (s sink) Reset(all []meta.KV) error {
	loaded := emptyRecords()
	if err := meta.Load(all, loaded.apply); err != nil {
		return err
	}
	s.registry.mu.Lock()
	defer s.registry.mu.Unlock()
	s.registry.records = loaded
	s.registry.version.Add(1)
	return nil
}

func (s sink) Apply(events []meta.Event) error {
	s.registry.mu.Lock()
	defer s.registry.mu.Unlock()
	defer s.registry.version.Add(1)
	for _, event := range events {
		if err := s.registry.records.apply(event); err != nil {
			return err
		}
	}
	return nil
}
