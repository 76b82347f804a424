package access

import (
	"cmp"
	"crypto/sha512"
	"math/big"
)

// SCRAM shows a salt and a number of iterations to whoever gives a name, before any proof. Neither
// may depend on who exists, so a name without a password shows those that `terrace user` would give it.

// blank returns the verifier of a name before it has a password: no password matches it. The tenant
// is empty for a bare name, whose salt all its holders share.
//
// Kafka's tools choose a salt themselves. So that theirs do not stand out, a blank is one of the
// kinds that the common tools make, picked by the cluster's secret.
func (r *Registry) blank(method Method, tenant, user string) Verifier {
	seed := string(method) + "/" + tenant + "/" + user
	secret := r.secret()
	salt, choice := keyed(sha512.New, secret, "salt/"+seed), keyed(sha512.New, secret, "kind/"+seed)
	switch choice[0] % 4 {
	case 0: // librdkafka takes 64 bytes.
	case 1: // franz-go takes 24.
		salt = salt[:24]
	default: // The Java tools write 130 bits in base 36.
		number := new(big.Int).SetBytes(salt)
		salt = number.Rsh(number, 8*sha512.Size-130).Append(nil, 36)
	}
	return Verifier{Salt: salt, Iterations: minIterations << (choice[1] % 2)}
}

// Origin is what is known of a client before it logs in.
type Origin struct {
	Source string // Its network address.
	// Tenant is where its client ID or its listener leads, if anywhere. Outright means that the client
	// itself has named it, so a bare name is looked for nowhere else.
	Tenant   string
	Outright bool
}

// A search is whose password a login may give, and how that is hashed.
type search struct {
	users   []*userRecord
	hashing Method
	salting Verifier // Only its salt and iterations count.
	bare    bool     // The users' BareVerifiers apply.
}

func (s *search) verifierOf(user *userRecord) (Verifier, bool) {
	verifiers := user.Verifiers
	if s.bare {
		verifiers = user.BareVerifiers
	}
	verifier, found := verifiers[s.hashing]
	return verifier, found
}

// find returns the users that a login may mean, by the first of the methods that they have.
//
// A bare name means all its holders, and the password tells them apart. That needs the shared salt,
// which a password from Kafka's tools lacks. Showing its own salt instead would tell the other holders
// of it, so that is done only for the tenant to which the operator leads the client.
func (r *Registry) find(name Name, origin Origin, methods []Method) search {
	if name.Tenant != "" || origin.Outright {
		return r.findIn(cmp.Or(name.Tenant, origin.Tenant), name.User, methods)
	}
	routed := r.findIn(cmp.Or(origin.Tenant, r.options.Tenancy.DefaultTenant()), name.User, methods)
	if routed.salting.StoredKey != nil && routed.users[0].BareVerifiers[methods[0]].StoredKey == nil {
		return routed
	}
	all := search{hashing: methods[0], salting: r.blank(methods[0], "", name.User), bare: true}
	r.mu.RLock()
	defer r.mu.RUnlock()
	for tenant := range r.records.namesakes[name.User] {
		if user := r.userLocked(tenant, name.User); user != nil {
			all.users = append(all.users, user)
		}
	}
	return all
}

func (r *Registry) findIn(tenant, name string, methods []Method) search {
	found := search{hashing: methods[0], salting: r.blank(methods[0], tenant, name)}
	r.mu.RLock()
	defer r.mu.RUnlock()
	user := r.userLocked(tenant, name)
	if user == nil {
		return found
	}
	found.users = []*userRecord{user}
	for _, method := range methods {
		if verifier, has := user.Verifiers[method]; has {
			found.hashing, found.salting = method, verifier
			break
		}
	}
	return found
}
