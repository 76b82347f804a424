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
)

const mechanismBearer = "OAUTHBEARER"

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

	// Whose password is being checked. The user is nil, and the verifier blank, if there is none.
	name     Name
	user     *userRecord
	verifier Verifier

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
	return failf(ErrLoginFailed, "Authentication failed: %v", e.registry.settle(ctx, e.attempt, errors.New(reason)))
}

// claim looks a name up. Whether it is a user's must not show before the end, nor in the time taken.
func (e *Exchange) claim(text string, methods ...Method) Method {
	name, err := ParseName(text)
	if err == nil {
		e.user = e.registry.find(name, e.origin)
	}
	e.name, e.attempt.claimed = name, text
	e.attempt.user = strings.Clone(name.User[:min(len(name.User), maxUserNameBytes)])
	e.verifier = e.registry.blank(methods[0], name.User)
	if e.user != nil {
		for _, method := range methods {
			if verifier, found := e.user.Verifiers[method]; found {
				e.verifier = verifier
				return method
			}
		}
	}
	return methods[0]
}

// conclude ends an exchange in which the client has shown the stored key that its password gives.
func (e *Exchange) conclude(ctx context.Context, storedKey []byte) (id *Identity, err error) {
	switch {
	case e.user == nil:
		err = errNoUser
	case e.verifier.StoredKey == nil:
		err = errNoPassword
	case !hmac.Equal(storedKey, e.verifier.StoredKey):
		err = errWrongPassword
	default:
		id, err = e.registry.resolve(Identity{
			Tenant: e.user.Tenant, Namespace: strings.Clone(e.name.Namespace), Name: e.user.Name, Method: e.attempt.method, proof: proof{user: e.user},
		})
	}
	if e.registry.settle(ctx, e.attempt, err) != nil {
		return nil, errBadPassword
	}
	return id, nil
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
	method := e.claim(parts[1], MethodScram256, MethodScram512)
	derived, err := e.registry.derive(ctx, method, parts[2], e.verifier)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return e.conclude(ctx, derived.StoredKey)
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
	reply := fmt.Sprintf("r=%s,s=%s,i=%d", e.nonce, base64.StdEncoding.EncodeToString(e.verifier.Salt), e.verifier.Iterations)
	e.transcript = bare + "," + reply
	return []byte(reply), nil
}

// scramFinal reads c=header,r=nonce,p=proof, and answers with the server's own proof.
func (e *Exchange) scramFinal(ctx context.Context, message string) ([]byte, *Identity, error) {
	h := scramHashes[e.attempt.method]
	signed, encodedProof, _ := strings.Cut(message, ",p=")
	fields := strings.SplitN(signed, ",", 3)
	clientKey, err := base64.StdEncoding.DecodeString(encodedProof)
	// librdkafka before 2.6.1 puts its own nonce in front once more.
	if err != nil || len(clientKey) != h().Size() || len(fields) < 2 || fields[0] != "c="+base64.StdEncoding.EncodeToString([]byte(e.header)) ||
		fields[1] != "r="+e.nonce && fields[1] != "r="+e.clientNonce+e.nonce {
		return nil, nil, e.malformed(ctx, "this is not SCRAM's final message for this exchange")
	}
	transcript := e.transcript + "," + signed
	subtle.XORBytes(clientKey, clientKey, keyed(h, e.verifier.StoredKey, transcript))
	id, err := e.conclude(ctx, digest(h, clientKey))
	if err != nil {
		return nil, nil, err
	}
	return []byte("v=" + base64.StdEncoding.EncodeToString(keyed(h, e.verifier.ServerKey, transcript))), id, nil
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
