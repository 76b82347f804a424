package access

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func TestPasswordsByEveryMechanism(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		const password = " pässword, =x "
		r.create("acme/alice", password)
		r.create("acme/keyless", "")
		for _, by := range []func(string, string) sasl.Mechanism{byPlain, byScram256, byScram512} {
			id := r.loggedIn(by("ACME/Prod/alice", password))
			equal(t, "who", id.String()+" in "+id.Namespace, "acme/alice in prod")
			equal(t, "method", string(id.Method), by("", "").Name())
			for _, wrong := range [][2]string{{"acme/alice", "guess"}, {"acme/Alice", password}, {"globex/alice", password}, {"acme/keyless", "x"}} {
				_, err := r.login(by(wrong[0], wrong[1]))
				equal(t, "the error for "+wrong[0], err, errBadPassword)
			}
		}
		r.wantRefused(plain.Auth{Zid: "acme/keyless", User: "acme/alice", Pass: password}.AsMechanism())
		r.wantRefused(scram.Auth{Zid: "acme/keyless", User: "acme/alice", Pass: password}.AsSha256Mechanism())
		r.wantRefused(oauth.Auth{Zid: "acme/keyless", Token: r.token("acme/alice")}.AsMechanism())
		for what, text := range map[string]string{"store": r.stored(), "audit log": r.audit.String()} {
			equal(t, "a password is in the "+what, strings.Contains(text, "ssword,") || strings.Contains(text, "guess"), false)
		}
		equal(t, "the audit log tells the causes apart",
			strings.Count(r.audit.String(), "wrong password") == 3 && strings.Count(r.audit.String(), "no such user") == 6, true)
	})
}

// salting returns what SCRAM's first answer shows: the salt and the iterations.
func (r *rig) salting(origin Origin, name string) string {
	reply, _, err := r.Begin("SCRAM-SHA-256", origin).Step(r.t.Context(), []byte("n,,n="+name+",r=x"))
	must(r.t, err)
	_, rest, _ := strings.Cut(string(reply), ",")
	return rest
}

func TestScramShowsNothingOfWhoExists(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		shown := func() (all []string) {
			for _, name := range []string{"initech/alice", "initech/prod/alice", "alice", "bob"} {
				for _, origin := range []Origin{{}, {Tenant: "acme"}} {
					all = append(all, r.salting(origin, name))
				}
			}
			return append(all, r.salting(Origin{Tenant: "initech", Outright: true}, "alice"), r.salting(Origin{Tenant: "initech"}, "alice"))
		}
		before := shown()
		r.createNamespaces("initech/prod")
		r.create("initech/alice", "secret")
		r.setByKafka(nil, "initech/prod", "bob", "secret")
		equal(t, "what is shown once the tenant and its users exist", fmt.Sprint(shown()), fmt.Sprint(before))
		equal(t, "a bare name's salt tells where the operator leads it", r.salting(Origin{Tenant: "initech"}, "alice"), r.salting(Origin{}, "alice"))

		// A salt from Kafka's tools must not be the only one that differs from its namesakes', nor of its kind.
		salts, kinds := map[string]bool{}, map[string]bool{}
		const tenants = 400
		for i := range tenants {
			salts[r.salting(Origin{}, fmt.Sprintf("t%d/bob", i))] = true
			blank := r.blank(MethodScram256, fmt.Sprint("t", i), "bob")
			kind := fmt.Sprint(len(blank.Salt), " bytes")
			if strings.Trim(string(blank.Salt), "0123456789abcdefghijklmnopqrstuvwxyz") == "" {
				kind = "base 36"
			}
			kinds[fmt.Sprint(kind, ", ", blank.Iterations)] = true
		}
		equal(t, "different salts", len(salts), tenants)
		equal(t, "kinds", strings.Join(slices.Sorted(maps.Keys(kinds)), "; "),
			"24 bytes, 4096; 24 bytes, 8192; 64 bytes, 4096; 64 bytes, 8192; base 36, 4096; base 36, 8192")
	})
}

func TestANamesakeChangesNothingForABareName(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.setByKafka(nil, "globex/prod", "alice", "theirs")
		time.Sleep(time.Second)
		r.create("acme/alice", "own")
		for _, by := range []func(string, string) sasl.Mechanism{byPlain, byScram256} {
			equal(t, "the later holder", r.loggedIn(by("alice", "own")).Tenant, "acme")
			equal(t, "the earlier one", r.loggedIn(by("globex/alice", "theirs")).Tenant, "globex")
			for _, name := range []string{"alice", "nobody"} {
				_, err := r.login(by(name, "theirs"))
				equal(t, "the error for "+name, err, errBadBareLogin)
			}
		}
		r.setByKafka(nil, "public/default", "bob", "routed")
		equal(t, "a user of the default namespace's tenant", r.loggedIn(byScram256("bob", "routed")).Tenant, "public")

		r.setByKafka(nil, "acme/prod", "alice", "new")
		r.wantRefused(byScram256("alice", "own"))
		equal(t, "the audit log has the remedy", strings.Contains(r.audit.String(), errNotBare.Error()), true)
	})
}

// The exchange is the example of RFC 7677, but for the second form, whose proof is worked out here.
func TestScramAgainstTheRFC(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		const clientNonce, nonce = "rOprNGfwEbeRWgbNEkqO", "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
		const transcript = "n=user,r=" + clientNonce + ",r=" + nonce + ",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"
		salt, err := base64.StdEncoding.DecodeString("W22ZaJ0SNY7soEsUEjb6gQ==")
		must(t, err)
		salted, err := pbkdf2.Key(sha256.New, "pencil", salt, 4096, sha256.Size)
		must(t, err)
		verifier, err := NewVerifier(MethodScram256, salt, salted, 4096)
		must(t, err)
		must(t, r.ChangeVerifiers(t.Context(), nil, r.lookup("acme/prod"), "user", VerifierChange{Set: map[Method]Verifier{MethodScram256: verifier}}))
		finish := func(final string) (string, error) {
			e := r.Begin("SCRAM-SHA-256", Origin{Tenant: "acme", Outright: true})
			_, _, err := e.Step(t.Context(), []byte("n,,n=user,r="+clientNonce))
			must(t, err)
			e.nonce, e.transcript = nonce, transcript
			reply, _, err := e.Step(t.Context(), []byte(final))
			return string(reply), err
		}
		proven := func(signed string) string {
			proof := keyed(sha256.New, salted, "Client Key")
			for i, b := range keyed(sha256.New, verifier.StoredKey, transcript+","+signed) {
				proof[i] ^= b
			}
			return signed + ",p=" + base64.StdEncoding.EncodeToString(proof)
		}

		reply, err := finish("c=biws,r=" + nonce + ",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
		must(t, err)
		equal(t, "the server's proof", reply, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")
		_, err = finish(proven("c=biws,r=" + clientNonce + nonce))
		must(t, err)
		for _, signed := range []string{"c=biws,r=" + clientNonce + "another", "c=biws,r=x" + nonce, "c=eSws,r=" + nonce} {
			_, err = finish(proven(signed))
			wantError(t, err, ErrLoginFailed, "final message")
		}
	})
}

func TestThePasswordSaysWhoseABareNameIs(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.createNamespaces("initech/prod", "umbrella/prod")
		for _, user := range [][2]string{{"umbrella", ""}, {"globex", "shared"}, {"acme", "own"}, {"initech", "shared"}} {
			r.create(user[0]+"/alice", user[1])
			time.Sleep(time.Second)
		}
		// A salt of its own would shut the others out, if it were the one shown.
		r.createNamespaces("hooli/prod")
		r.setByKafka(nil, "hooli/prod", "alice", "latest")
		for _, c := range []struct {
			origin         Origin
			password, want string
		}{
			{Origin{}, "own", "acme"},
			{Origin{}, "shared", ""},
			{Origin{Tenant: "initech"}, "shared", "initech"},
			{Origin{Tenant: "initech"}, "own", "acme"},
			{Origin{Tenant: "initech", Outright: true}, "own", ""},
			{Origin{Tenant: "hooli"}, "latest", "hooli"},
			{Origin{}, "latest", ""},
		} {
			for _, by := range []func(string, string) sasl.Mechanism{byPlain, byScram256} {
				got := ""
				if id, err := r.loginFrom(c.origin, by("alice", c.password)); err == nil {
					got = id.Tenant
				}
				equal(t, fmt.Sprint("the tenant for ", c), got, c.want)
			}
		}
	})
}

func TestScramKeepsLittleForAStranger(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		longest := strings.Repeat("t", 63) + "/" + strings.Repeat("n", 63) + "/" + strings.Repeat("u", maxUserNameBytes)
		first := func(nonceBytes int) error {
			message := "n,a=" + longest + ",n=" + longest + ",r=" + strings.Repeat("x", nonceBytes)
			_, _, err := r.Begin("SCRAM-SHA-256", Origin{}).Step(t.Context(), []byte(message))
			return err
		}
		must(t, first(256))
		wantError(t, first(maxScramFirstBytes), ErrLoginFailed, "1024 bytes")
	})
}

func TestADelayCutShortGivesNoVerdict(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.create("acme/alice", "secret")
		for _, password := range []string{"guess", "secret"} {
			ctx, cancel := context.WithTimeout(t.Context(), firstDelay/2)
			_, _, err := r.Begin("PLAIN", Origin{}).Step(ctx, []byte("\x00acme/alice\x00"+password))
			cancel()
			wantError(t, err, ErrUnavailable, "")
		}
	})
}

func TestFailuresSlowTheirSourceAndLockNobodyOut(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.create("acme/alice", "secret")
		r.create("acme/bob", "secret")
		took := func(source, user, password string) time.Duration {
			start := time.Now()
			_, err := r.loginFrom(Origin{Source: source}, byPlain(user, password))
			equal(t, "accepted", err == nil, password == "secret")
			return time.Since(start)
		}
		equal(t, "a first login", took(here, "acme/alice", "secret"), 0)
		for i, wantMs := range []int{100, 200, 400, 800, 1600, 2000, 2000, 2000, 2000, 2000} {
			name := []string{"acme/alice", "alice", "acme/prod/alice"}[i%3]
			equal(t, "a failure", took(fmt.Sprintf("192.0.2.1:%d", i+1), name, "guess"), time.Duration(wantMs)*time.Millisecond)
		}
		equal(t, "the right password from there", took(here, "acme/alice", "secret"), maxNameDelay)
		equal(t, "another user from there", took(here, "acme/bob", "secret"), firstDelay)
		equal(t, "the right password from elsewhere", took("192.0.2.2:1", "acme/alice", "secret"), 0)
		time.Sleep(failureMemory)
		equal(t, "a later login", took(here, "acme/alice", "secret"), 0)
	})
}

func TestFailureCountersAreBounded(t *testing.T) {
	var f failures
	for i := range maxFailureCounters {
		f.note(fmt.Sprintf("[2001:db8:%x::1]:1", i), "alice", true, time.Now())
	}
	equal(t, "counters", len(f.counts), maxFailureCounters)
	equal(t, "one machine's IPv6 addresses", SourceOf("[2001:db8::1]:1"), SourceOf("[2001:db8::2]:2"))
	equal(t, "a mapped address", SourceOf("[::ffff:192.0.2.1]:1"), "192.0.2.1")
}

func TestHashingWaitsItsTurn(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.create("acme/alice", "secret")
		var held int64
		for r.hashers.TryAcquire(1) {
			held++
		}
		results := make(chan error, 1)
		go func() {
			_, _, err := r.Begin("PLAIN", Origin{}).Step(t.Context(), []byte("\x00acme/alice\x00secret"))
			results <- err
		}()
		synctest.Wait()
		equal(t, "logins decided with no hasher free", len(results), 0)
		r.loggedIn(byScram256("acme/alice", "secret"))
		r.hashers.Release(held)
		must(t, <-results)
	})
}

func FuzzExchange(f *testing.F) {
	f.Add(0, "a\x00a\x00b", "")
	f.Add(1, "n,a=alice,n=alice,r=x", "c=biws,r=x,p=")
	f.Add(2, "p=tls-unique,,m=1,n=,r=", ",p=AAAA")
	f.Add(3, "n,,\x01auth=Bearer terrace1_a_b\x01\x01", "")
	f.Add(3, "n,,\x01auth=Bearer eyJhbGciOiJub25lIn0.e30.\x01\x01", "")
	f.Fuzz(func(t *testing.T, mechanism int, first, second string) {
		inBubble(t, func(t *testing.T, r *rig) {
			e := r.Begin(Mechanisms()[mechanism&3], Origin{})
			_, id, err := e.Step(t.Context(), []byte(first))
			if id == nil && err == nil {
				_, id, err = e.Step(t.Context(), []byte(second))
			}
			if id != nil || !errors.Is(err, ErrLoginFailed) {
				t.Errorf("with no users: got %v, %v", id, err)
			}
		})
	})
}
