package access

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/terrace/terrace/tenancy"
)

const (
	mechanismBearer = "OAUTHBEARER"
	// maxScramFirstBytes bounds what is kept, several times over, for a client that has proven nothing.
	maxScramFirstBytes = 1024
)

// Mechanisms returns the names of the SASL mechanisms.
func Mechanisms() []string {
	return []string{string(MethodPlain), string(MethodScram256), string(MethodScram512), mechanismBearer}
}

// Exchange is the server's side of one SASL login. It is for one goroutine.
type Exchange struct {
	registry  *Registry
	mechanism string
	origin    Origin
	attempt   attempt

	name   Name
	search // Whose password is being checked.

	// What SCRAM's first round leaves for its second.
	header, clientNonce, nonce, transcript string
}

// Begin starts a login, or returns nil if there is no such mechanism.
func (r *Registry) Begin(mechanism string, origin Origin) *Exchange {
	if !slices.Contains(Mechanisms(), mechanism) {
		return nil
	}
	return &Exchange{registry: r, mechanism: mechanism, origin: origin, attempt: attempt{method: Method(mechanism), source: origin.Source}}
}

// Mechanism returns the one that Begin was given.
func (e *Exchange) Mechanism() string { return e.mechanism }

// Step answers one message of the client. The exchange is over once it returns an identity or an
// error, which is an ErrLoginFailed unless the login could not be decided. It may wait for seconds.
func (e *Exchange) Step(ctx context.Context, message []byte) (reply []byte, id *Identity, err error) {
	switch {
	case e.mechanism == mechanismBearer:
		id, err = e.bearer(ctx, string(message))
	case e.attempt.method == MethodPlain:
		id, err = e.plain(ctx, string(message))
	case e.nonce == "":
		reply, err = e.scramFirst(ctx, string(message))
	default:
		reply, id, err = e.scramFinal(ctx, string(message))
	}
	return reply, id, err
}

// malformed ends an exchange with a reason that the client may know, since it concerns no user.
func (e *Exchange) malformed(ctx context.Context, reason string) error {
	return tenancy.Errorf(ErrLoginFailed, "Authentication failed: %v", e.registry.settle(ctx, e.attempt, errors.New(reason)))
}

// claim looks a name up. Whether it is a user's must not show before the end, nor in the time taken.
func (e *Exchange) claim(text string, methods ...Method) {
	name, _ := ParseName(text) // One that is not valid finds nobody.
	e.name, e.attempt.claimed = name, text
	e.attempt.user = strings.Clone(name.User[:min(len(name.User), maxUserNameBytes)])
	e.search = e.registry.find(name, e.origin, methods)
}

// A prover returns the stored key that the client's password gives, if it is that of the verifier.
type prover func(Verifier) []byte

// match returns the user whose password the client has. Of several it takes the one in the origin's
// tenant, and otherwise none: a guess would send one tenant's records to another.
func (e *Exchange) match(prove prover) (*userRecord, error) {
	var matched []*userRecord
	cause, tried := errNoUser, false
	for _, user := range e.users {
		verifier, found := e.verifierOf(user)
		if tried = tried || found; found && hmac.Equal(prove(verifier), verifier.StoredKey) {
			if user.Tenant == e.origin.Tenant {
				return user, nil
			}
			matched = append(matched, user)
		} else if cause = errNoPassword; !found && e.bare && len(user.Verifiers) > 0 {
			cause = errNotBare
		}
	}
	switch {
	case len(matched) == 1:
		return matched[0], nil
	case len(matched) > 1:
		return nil, errAmbiguous
	case tried:
		return nil, errWrongPassword
	}
	prove(e.salting) // For the time that it takes.
	return nil, cause
}

// conclude ends an exchange by a password, and returns the verifier that accepted it.
func (e *Exchange) conclude(ctx context.Context, prove prover) (id *Identity, verifier Verifier, err error) {
	user, err := e.match(prove)
	if err == nil {
		verifier, _ = e.verifierOf(user)
		id, err = e.registry.resolve(Identity{
			Tenant: user.Tenant, Namespace: strings.Clone(e.name.Namespace), Name: user.Name, Method: e.attempt.method,
			proof: proof{user: user, within: verifier.Within},
		})
	}
	err = e.registry.settle(ctx, e.attempt, err)
	switch {
	case ctx.Err() != nil: // The delay may have been cut short, so there is no verdict.
		return nil, Verifier{}, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	case err != nil && e.name.Tenant == "" && !e.origin.Outright:
		return nil, Verifier{}, errBadBareLogin
	case err != nil:
		return nil, Verifier{}, errBadPassword
	}
	return id, verifier, nil
}

const otherUser = "the authorization ID must be empty or the user's own name"

// plain reads RFC 4616: authorization ID, NUL, name, NUL, password.
func (e *Exchange) plain(ctx context.Context, message string) (*Identity, error) {
	parts := strings.SplitN(message, "\x00", 4)
	switch {
	case len(parts) != 3 || parts[1] == "" || parts[2] == "":
		return nil, e.malformed(ctx, "PLAIN needs a user name and a password")
	case parts[0] != "" && parts[0] != parts[1]:
		return nil, e.malformed(ctx, otherUser)
	}
	e.claim(parts[1], MethodScram256, MethodScram512)
	derived, err := e.registry.derive(ctx, e.hashing, parts[2], e.salting)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	id, _, err := e.conclude(ctx, func(Verifier) []byte { return derived.StoredKey })
	return id, err
}

var saslNameEscapes = strings.NewReplacer("=2C", ",", "=3D", "=")

// cutHeader splits off the header of SCRAM and OAUTHBEARER: "n" or "y", for no channel binding,
// a comma, an optional "a=" and authorization ID, and a comma.
func cutHeader(message string) (actAs, rest string, ok bool) {
	parts := strings.SplitN(message, ",", 3)
	if len(parts) != 3 || parts[0] != "n" && parts[0] != "y" {
		return "", "", false
	}
	actAs, named := strings.CutPrefix(parts[1], "a=")
	return saslNameEscapes.Replace(actAs), parts[2], named || actAs == ""
}

// scramFirst reads RFC 5802's first message, header n=name,r=nonce, and answers with the salt.
func (e *Exchange) scramFirst(ctx context.Context, message string) ([]byte, error) {
	if len(message) > maxScramFirstBytes {
		return nil, e.malformed(ctx, fmt.Sprintf("SCRAM's first message may have %d bytes", maxScramFirstBytes))
	}
	actAs, bare, ok := cutHeader(message)
	fields := strings.SplitN(bare, ",", 3)
	if !ok || len(fields) < 2 || !strings.HasPrefix(fields[0], "n=") || !strings.HasPrefix(fields[1], "r=") || fields[1] == "r=" {
		return nil, e.malformed(ctx, "this is not SCRAM's first message, without channel binding")
	}
	name := saslNameEscapes.Replace(fields[0][len("n="):])
	if actAs != "" && actAs != name {
		return nil, e.malformed(ctx, otherUser)
	}
	e.claim(name, e.attempt.method)
	e.header, e.clientNonce = message[:len(message)-len(bare)], fields[1][len("r="):]
	e.nonce = e.clientNonce + rand.Text()
	reply := fmt.Sprintf("r=%s,s=%s,i=%d", e.nonce, base64.StdEncoding.EncodeToString(e.salting.Salt), e.salting.Iterations)
	e.transcript = bare + "," + reply
	return []byte(reply), nil
}

// scramFinal reads c=header,r=nonce,p=proof, and answers with the server's own proof.
func (e *Exchange) scramFinal(ctx context.Context, message string) ([]byte, *Identity, error) {
	h := scramHashes[e.attempt.method]
	signed, encodedProof, _ := strings.Cut(message, ",p=")
	fields := strings.SplitN(signed, ",", 3)
	clientProof, err := base64.StdEncoding.DecodeString(encodedProof)
	// librdkafka before 2.6.1 puts its own nonce in front once more.
	if err != nil || len(clientProof) != h().Size() || len(fields) < 2 || fields[0] != "c="+base64.StdEncoding.EncodeToString([]byte(e.header)) ||
		fields[1] != "r="+e.nonce && fields[1] != "r="+e.clientNonce+e.nonce {
		return nil, nil, e.malformed(ctx, "this is not SCRAM's final message for this exchange")
	}
	transcript := e.transcript + "," + signed
	id, verifier, err := e.conclude(ctx, func(v Verifier) []byte {
		clientKey := keyed(h, v.StoredKey, transcript)
		subtle.XORBytes(clientKey, clientKey, clientProof)
		return digest(h, clientKey)
	})
	if err != nil {
		return nil, nil, err
	}
	return []byte("v=" + base64.StdEncoding.EncodeToString(keyed(h, verifier.ServerKey, transcript))), id, nil
}

// bearer reads RFC 7628: the header, then key=value pairs between bytes of 1, of which auth has the token.
func (e *Exchange) bearer(ctx context.Context, message string) (*Identity, error) {
	e.attempt.method = MethodToken
	actAs, pairs, ok := cutHeader(message)
	_, auth, _ := strings.Cut(pairs, "\x01auth=")
	auth, _, _ = strings.Cut(auth, "\x01")
	scheme, token, _ := strings.Cut(auth, " ")
	if !ok || !strings.EqualFold(scheme, "Bearer") {
		return nil, e.malformed(ctx, "OAUTHBEARER needs auth=Bearer and a token")
	}
	id, err := e.registry.Token(ctx, strings.TrimSpace(token), e.origin.Source)
	if err == nil && !slices.Contains([]string{"", id.Name, id.String(), Name{id.Tenant, id.Namespace, id.Name}.String()}, actAs) {
		return nil, e.malformed(ctx, otherUser)
	}
	return id, err
}
