package access

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// An API token is text, of which only the ID and a hash are stored:
//
//	terrace1_<ID: 12 characters>_<secret: 26 characters of base 32>
const (
	tokenScheme  = "terrace"
	tokenVersion = "1"
	tokenIDBytes = 12

	// DefaultTokenLifetime is for a token whose maker chose none.
	DefaultTokenLifetime = 30 * 24 * time.Hour
	maxTokenLifetime     = 2 * 366 * 24 * time.Hour

	maxTokensPerUser   = 32 // Few enough to be deleted with their user in one transaction.
	maxTokensPerTenant = 2000
	maxNoteBytes       = 256
)

// Token describes an API token. It holds no secret.
type Token struct {
	ID string
	// Owner has no tenant if it is an operator, and a namespace if the token has rights in that one alone.
	Owner            Name
	Note             string
	Created, Expires time.Time
}

func hashToken(text string) []byte { return digest(sha256.New, []byte(text)) }

// TokenID reads the ID out of an API token.
func TokenID(text string) (string, error) {
	parts := strings.Split(text, "_")
	switch {
	case len(parts) != 3:
		return "", errors.New("the token is not whole")
	case parts[0] != tokenScheme+tokenVersion:
		return "", errors.New("the token has format " + tenancy.Quote(parts[0][:min(len(parts[0]), 2*len(tokenScheme))]) +
			", and this release reads " + tokenScheme + tokenVersion)
	}
	return parts[1], nil
}

// CreateToken makes a token, and returns its text, which cannot be had again.
func (r *Registry) CreateToken(ctx context.Context, owner Name, lifetime time.Duration, note string) (Token, string, error) {
	switch {
	case lifetime < time.Second || lifetime > maxTokenLifetime:
		return Token{}, "", tenancy.Errorf(tenancy.ErrInvalid, "a token lasts from 1s to %dd", maxTokenLifetime/(24*time.Hour))
	case len(note) > maxNoteBytes:
		return Token{}, "", tenancy.Errorf(tenancy.ErrInvalid, "a token's note may have %d bytes", maxNoteBytes)
	}
	if err := checkUserName(owner.User); err != nil {
		return Token{}, "", err
	}
	id := strings.ToLower(rand.Text()[:tokenIDBytes])
	text := tokenScheme + tokenVersion + "_" + id + "_" + rand.Text()
	now := time.Now().UTC()
	record := tokenRecord{ID: id, Hash: hashToken(text), Tenant: owner.Tenant, User: owner.User, Note: note, Created: now, Expires: now.Add(lifetime)}
	err := r.change(ctx, owner.Tenant, func(*headRecord) ([]meta.Op, error) {
		if err := r.ownLocked(&record, owner); err != nil {
			return nil, err
		}
		own := r.tokensLocked(record.Tenant, record.User, record.UserID)
		expired := slices.DeleteFunc(slices.Clone(own), func(t *tokenRecord) bool { return now.Before(t.Expires) })
		if len(own)-len(expired) >= maxTokensPerUser || len(r.records.tokensOf[record.Tenant])-len(expired) >= maxTokensPerTenant {
			return nil, tenancy.Errorf(tenancy.ErrConflict, "a user may have %d tokens, and a tenant %d: revoke one first", maxTokensPerUser, maxTokensPerTenant)
		}
		return append(deleteAll(expired), meta.Put(record.key(), recordVersion, record)), nil
	})
	if err != nil {
		return Token{}, "", err
	}
	return record.describe(), text, nil
}

// ownLocked ties a token to its user and its namespace, by IDs that a later holder of their names will not have.
func (r *Registry) ownLocked(token *tokenRecord, owner Name) error {
	if owner.Tenant == "" {
		return nil
	}
	user := r.userLocked(owner.Tenant, owner.User)
	if user == nil {
		return noSuchUser(Name{Tenant: owner.Tenant, User: owner.User})
	}
	token.TenantID, token.UserID = user.TenantID, user.ID
	if owner.Namespace != "" {
		n, err := r.options.Tenancy.Lookup(owner.Tenant + "/" + owner.Namespace)
		if err != nil {
			return err
		}
		token.Namespace, token.NamespaceID = n.Name, n.ID
	}
	return nil
}

func (r *Registry) tokensLocked(tenant, user, userID string) (tokens []*tokenRecord) {
	for _, token := range r.records.tokensOf[tenant] {
		if token.User == user && token.UserID == userID {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

func deleteAll(tokens []*tokenRecord) (ops []meta.Op) {
	for _, token := range tokens {
		ops = append(ops, meta.Delete(token.key()))
	}
	return ops
}

func (t *tokenRecord) describe() Token {
	return Token{ID: t.ID, Owner: Name{t.Tenant, t.Namespace, t.User}, Note: t.Note, Created: t.Created, Expires: t.Expires}
}

// Tokens returns the valid tokens of a tenant's users, or with "" those of operators, by owner and age.
func (r *Registry) Tokens(tenant string) []Token {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var tokens []Token
	for _, record := range r.records.tokensOf[tenant] {
		if time.Now().Before(record.Expires) && !r.deadTenant(tenant, record.TenantID) {
			tokens = append(tokens, record.describe())
		}
	}
	slices.SortFunc(tokens, func(a, b Token) int {
		return cmp.Or(strings.Compare(a.Owner.User, b.Owner.User), a.Created.Compare(b.Created), strings.Compare(a.ID, b.ID))
	})
	return tokens
}

// RevokeToken removes a token. One of a tenant that the caller does not administer is not found.
func (r *Registry) RevokeToken(ctx context.Context, caller *Identity, id string) (Token, error) {
	if err := r.Sync(ctx); err != nil {
		return Token{}, err
	}
	r.mu.RLock()
	record := r.records.tokens[strings.ToLower(id)]
	r.mu.RUnlock()
	if record == nil || !caller.Administers(record.Tenant) {
		return Token{}, tenancy.Errorf(tenancy.ErrNotFound, "there is no token with the ID %s: see `terrace token list`", tenancy.Quote(id))
	}
	return record.describe(), r.change(ctx, record.Tenant, func(*headRecord) ([]meta.Op, error) {
		return []meta.Op{meta.Delete(record.key())}, nil
	})
}

// checkAPIToken returns whose a token is, or why it is nobody's.
func (r *Registry) checkAPIToken(text string) (*Identity, error) {
	id, err := TokenID(text)
	if err != nil {
		return nil, err
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	record := r.records.tokens[id]
	switch {
	case record == nil || !hmac.Equal(record.Hash, hashToken(text)):
		return nil, errors.New("no such token")
	case !time.Now().Before(record.Expires):
		return nil, errors.New("token " + id + " has expired")
	}
	return r.resolveLocked(Identity{
		Operator: record.Tenant == "", Tenant: record.Tenant, Namespace: record.Namespace, Name: record.User,
		Method: MethodToken, Expires: record.Expires, proof: proof{tokenID: id},
	})
}
