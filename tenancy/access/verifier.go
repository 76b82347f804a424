package access

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"hash"
	"strings"
	"unicode/utf8"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

const (
	// The bounds are Kafka's. Clients repeat the work on every connection.
	minIterations = 4096
	maxIterations = 16384

	maxPasswordBytes = 1024
	maxSaltBytes     = 128
)

var scramHashes = map[Method]func() hash.Hash{MethodScram256: sha256.New, MethodScram512: sha512.New}

// Verifier checks a password, which it does not reveal. RFC 5802 defines its parts.
type Verifier struct {
	Salt       []byte `json:"salt"`
	Iterations int    `json:"iterations"`
	StoredKey  []byte `json:"stored_key"`
	ServerKey  []byte `json:"server_key"`
	// Within, if it is set, is the only namespace where the password gives rights: see ChangeVerifiers.
	Within tenancy.NamespaceID `json:"within,omitempty"`
}

// NewVerifier makes a verifier from a password that a client has already salted. It keeps neither slice.
func NewVerifier(method Method, salt, saltedPassword []byte, iterations int) (Verifier, error) {
	h := scramHashes[method]
	switch {
	case h == nil:
		return Verifier{}, tenancy.Errorf(tenancy.ErrInvalid, "%s is not a SCRAM mechanism", method)
	case iterations < minIterations || iterations > maxIterations:
		return Verifier{}, tenancy.Errorf(tenancy.ErrInvalid, "%d iterations are outside the limits of %d to %d", iterations, minIterations, maxIterations)
	case len(salt) == 0 || len(salt) > maxSaltBytes:
		return Verifier{}, tenancy.Errorf(tenancy.ErrInvalid, "a salt has 1 to %d bytes, not %d", maxSaltBytes, len(salt))
	case len(saltedPassword) != h().Size():
		return Verifier{}, tenancy.Errorf(tenancy.ErrInvalid, "a salted password of %s has %d bytes, not %d", method, h().Size(), len(saltedPassword))
	}
	return Verifier{
		Salt: append([]byte(nil), salt...), Iterations: iterations,
		StoredKey: digest(h, keyed(h, saltedPassword, "Client Key")), ServerKey: keyed(h, saltedPassword, "Server Key"),
	}, nil
}

func keyed(h func() hash.Hash, key []byte, text string) []byte {
	mac := hmac.New(h, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func digest(h func() hash.Hash, data []byte) []byte {
	sum := h()
	sum.Write(data)
	return sum.Sum(nil)
}

// derive hashes a password with the salt of a verifier, when it is its turn. As in Kafka, the
// password is taken byte for byte.
func (r *Registry) derive(ctx context.Context, method Method, password string, like Verifier) (Verifier, error) {
	if err := r.hashers.Acquire(ctx, 1); err != nil {
		return Verifier{}, err
	}
	defer r.hashers.Release(1)
	h := scramHashes[method]
	salted, err := pbkdf2.Key(h, password, like.Salt, like.Iterations, h().Size())
	if err != nil {
		return Verifier{}, err
	}
	return NewVerifier(method, like.Salt, salted, like.Iterations)
}

// verifiersFor takes an empty tenant for those of the bare name.
func (r *Registry) verifiersFor(ctx context.Context, tenant, user, password string) (map[Method]Verifier, error) {
	if len(password) > maxPasswordBytes || !utf8.ValidString(password) || strings.ContainsAny(password, "\x00\r\n") {
		return nil, tenancy.Errorf(tenancy.ErrInvalid, "a password is one line of UTF-8 text, of at most %d bytes", maxPasswordBytes)
	}
	verifiers := map[Method]Verifier{}
	for method := range scramHashes {
		verifier, err := r.derive(ctx, method, password, r.blank(method, tenant, user))
		if err != nil {
			return nil, err
		}
		verifiers[method] = verifier
	}
	return verifiers, nil
}

// VerifierChange is what Kafka's AlterUserScramCredentials does to one user.
type VerifierChange struct {
	Set    map[Method]Verifier
	Remove []Method
}

// ChangeVerifiers manages a user of one namespace, for a caller who may alter that namespace. A new
// user becomes its member, and one who is no more than that goes with its last verifier.
//
// Setting a password gives the caller all of the user's rights. So a user who has any outside the
// namespace is left to those who administer the tenant, and a password that anyone else sets never
// opens what the user is given elsewhere later.
func (r *Registry) ChangeVerifiers(ctx context.Context, caller *Identity, n *tenancy.Namespace, name string, change VerifierChange) error {
	if err := checkUserName(name); err != nil {
		return err
	}
	return r.change(ctx, n.Tenant, func(head *headRecord) ([]meta.Op, error) {
		user, err := r.userOfNamespaceLocked(caller, n, name, head)
		if err != nil {
			return nil, err
		}
		for _, method := range change.Remove {
			if _, found := user.Verifiers[method]; !found {
				return nil, tenancy.Errorf(tenancy.ErrNotFound, "user %s has no %s credential", name, method)
			}
			delete(user.Verifiers, method)
			delete(user.BareVerifiers, method)
		}
		for method, verifier := range change.Set {
			if !runsTenant(caller, n) {
				verifier.Within = n.ID
			}
			user.Verifiers[method] = verifier
			delete(user.BareVerifiers, method)
		}
		if len(user.Verifiers) == 0 && !user.TenantAdmin && len(user.Roles) == 1 && user.Roles[n.ID] == RoleMember {
			return r.removeLocked(user, head), nil
		}
		return []meta.Op{user.put()}, nil
	})
}

// runsTenant is false of a caller without a login, who is in charge of its namespace and of nothing beyond.
func runsTenant(caller *Identity, n *tenancy.Namespace) bool {
	return caller != nil && caller.Administers(n.Tenant)
}

// userOfNamespaceLocked returns a record to edit, which is new if there is no such user.
func (r *Registry) userOfNamespaceLocked(caller *Identity, n *tenancy.Namespace, name string, head *headRecord) (*userRecord, error) {
	if r.namespace(n.ID) == nil {
		return nil, tenancy.Errorf(ErrForbidden, "namespace %s has been deleted", n)
	}
	old := r.userLocked(n.Tenant, name)
	if old == nil {
		user, err := r.newUserLocked(Name{Tenant: n.Tenant, User: name}, head)
		if err == nil {
			user.Roles[n.ID], user.Home = RoleMember, n.ID
		}
		return user, err
	}
	user := r.copyOf(old)
	if user.Roles[n.ID] == 0 || !runsTenant(caller, n) && (user.TenantAdmin || len(user.Roles) > 1) {
		return nil, tenancy.Errorf(ErrForbidden, "user %s does not belong to namespace %s alone: a tenant admin can change it with `terrace user set`", name, n)
	}
	return user, nil
}
