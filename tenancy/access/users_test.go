package access

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

func TestRightsFollowTheUser(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.create("acme/alice", "")
		forTest := r.token("acme/test/alice")
		whole, confined := r.loggedIn(byBearer(r.token("acme/alice"))), r.loggedIn(byBearer(forTest))
		want := func(id *Identity, rights string) {
			t.Helper()
			id, err := r.Recheck(id)
			must(t, err)
			equal(t, "rights", fmt.Sprintf("%v|%v|%v|%v", id.Roles(r.lookup("acme/prod")), id.Roles(r.lookup("acme/test")),
				id.Roles(r.lookup("globex/prod")), id.Administers("acme")), rights)
		}
		want(whole, "admin|||false")
		want(confined, "|||false")
		r.set("acme/alice", UserChange{Roles: map[string]Role{"prod": 0, "test": RoleProduce | RoleConsume}})
		want(whole, "|produce,consume||false")
		user, err := r.User("acme/alice")
		must(t, err)
		equal(t, "the home after its role has gone", user.Home, "prod")
		r.set("acme/alice", UserChange{TenantAdmin: new(true)})
		want(whole, "admin|admin||true")
		want(confined, "|admin||false")

		must(t, r.tenancy.DeleteNamespace(t.Context(), "acme/test"))
		must(t, r.tenancy.RemoveTombstones(t.Context(), r.tenancy.ExpiredTombstones(time.Now().Add(tenancy.TombstoneLife))))
		r.createNamespaces("acme/test")
		want(confined, "|||false")
		want(r.loggedIn(byBearer(forTest)), "|||false")
		r.set("acme/alice", UserChange{TenantAdmin: new(false)})
		want(whole, "|||false")
	})
}

func TestBadUserChanges(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.create("acme/alice", "")
		wantError(t, r.CreateUser(t.Context(), "acme/alice", UserChange{}), tenancy.ErrConflict, "already exists")
		wantError(t, r.CreateUser(t.Context(), "initech/alice", UserChange{}), tenancy.ErrNotFound, "tenant initech")
		for _, path := range []string{"alice", "acme/prod/alice", "acme/", "acme/..", "acme/a b", "acme/*", "acme/ANONYMOUS", "acme/" + strings.Repeat("a", 129)} {
			wantError(t, r.CreateUser(t.Context(), path, UserChange{}), tenancy.ErrInvalid, "")
		}
		set := func(change UserChange) error { return r.SetUser(t.Context(), "acme/alice", change) }
		wantError(t, set(UserChange{Home: new("test")}), tenancy.ErrInvalid, "no role there")
		wantError(t, set(UserChange{Roles: map[string]Role{"../globex/prod": RoleAdmin}}), tenancy.ErrInvalid, "name of a namespace")
		wantError(t, set(UserChange{Password: new("two\nlines")}), tenancy.ErrInvalid, "one line")
	})
}

// everyLogin logs acme/alice in by password, token and certificate.
func (r *rig) everyLogin() (token string, subject certs.Subject, ids []*Identity) {
	token, subject = r.token("acme/alice"), certificate(certs.User, "acme", "alice")
	id, err := r.Certificate(subject, here)
	must(r.t, err)
	return token, subject, []*Identity{r.loggedIn(byPlain("acme/alice", "secret")), r.loggedIn(byBearer(token)), id}
}

func TestANameUsedAgainInheritsNothing(t *testing.T) {
	for name, remove := range map[string]func(*rig){
		"user": func(r *rig) { must(r.t, r.DeleteUser(r.t.Context(), "acme/alice")) },
		"tenant": func(r *rig) {
			must(r.t, r.tenancy.DeleteTenant(r.t.Context(), "acme"))
			r.createNamespaces("acme/prod")
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.create("acme/alice", "secret")
				token, subject, ids := r.everyLogin()
				remove(r)
				equal(t, "users and tokens", len(r.Users("acme"))+len(r.Tokens("acme")), 0)
				r.wantRefused(byPlain("acme/alice", "secret"))
				r.create("acme/alice", "secret")
				r.wantRefused(byBearer(token))
				_, err := r.Certificate(subject, here)
				equal(t, "the old certificate", err, errBadCertificate)
				for _, id := range ids {
					r.wantHolds(id, false)
				}
				r.everyLogin()
			})
		})
	}
}

func TestWhatEndsASession(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.create("acme/alice", "secret")
		for _, step := range []struct {
			change UserChange
			holds  [3]bool
		}{
			{UserChange{Password: new("another")}, [3]bool{true, true, true}},
			{UserChange{Password: new("")}, [3]bool{false, true, true}},
			{UserChange{RevokeCertificates: true}, [3]bool{true, true, false}},
			{UserChange{Disconnect: true}, [3]bool{}},
		} {
			r.set("acme/alice", UserChange{Password: new("secret")})
			_, _, ids := r.everyLogin()
			r.set("acme/alice", step.change)
			for i, id := range ids {
				r.wantHolds(id, step.holds[i])
			}
		}
	})
}

func TestOperators(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		_, err := r.Certificate(certificate(certs.Node, "", "1"), here)
		equal(t, "a node's certificate", err, errBadCertificate)
		byCertificate, err := r.Certificate(certificate(certs.Operator, "", "admin"), here)
		must(t, err)
		byToken, other := r.loggedIn(byBearer(r.token("admin"))), r.loggedIn(byBearer(r.token("monitoring")))
		equal(t, "operators", byCertificate.IsOperator() && byToken.IsOperator(), true)
		must(t, r.RevokeOperator(t.Context(), "admin"))
		r.wantHolds(byCertificate, false)
		r.wantHolds(byToken, false)
		r.wantHolds(other, true)
		_, err = r.Certificate(certificate(certs.Operator, "", "admin"), here)
		must(t, err)
	})
}

func TestRetiredNamesAreBoundedAndStayRetired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var head headRecord
		first := time.Now()
		for i := range maxRetiredNames + 2 {
			head.retire(fmt.Sprint(i))
			time.Sleep(time.Second)
		}
		equal(t, "names", len(head.Retired), maxRetiredNames)
		equal(t, "a forgotten name's certificates count again", head.retiredAt("0").Before(first), false)
	})
}

func TestTokens(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.create("acme/alice", "")
		text, doomed := r.token("acme/alice"), r.token("acme/alice")
		equal(t, "the secret is stored", strings.Contains(r.stored(), text[len(text)-26:]), false)
		r.wantRefused(byBearer(text[:len(text)-26] + doomed[len(doomed)-26:]))
		r.wantRefused(byBearer(strings.Replace(text, "terrace1", "terrace2", 1)))
		equal(t, "the version is named", strings.Contains(r.audit.String(), `format \"terrace2\"`), true)

		session := r.loggedIn(byBearer(doomed))
		_, err := r.RevokeToken(t.Context(), &Identity{Tenant: "globex", TenantAdmin: true}, session.proof.tokenID)
		wantError(t, err, tenancy.ErrNotFound, "no token")
		_, err = r.RevokeToken(t.Context(), &Identity{Tenant: "acme", TenantAdmin: true}, session.proof.tokenID)
		must(t, err)
		r.wantHolds(session, false)
		r.wantRefused(byBearer(doomed))

		for range maxTokensPerUser - 1 {
			r.token("acme/alice")
		}
		_, _, err = r.CreateToken(t.Context(), Name{Tenant: "acme", User: "alice"}, time.Hour, "")
		wantError(t, err, tenancy.ErrConflict, "revoke one")
		_, _, err = r.CreateToken(t.Context(), Name{User: "admin"}, tenancy.Unlimited, "")
		wantError(t, err, tenancy.ErrInvalid, "lasts")

		time.Sleep(time.Until(r.loggedIn(byBearer(text)).Expires))
		r.wantRefused(byBearer(text))
		time.Sleep(2 * sweepInterval)
		equal(t, "expired tokens are stored", strings.Contains(r.stored(), tokenPrefix), false)
	})
}

func TestTwoNodesKeepTheLimitAndSweepADeletedTenant(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.create("globex/alice", "")
		info, _ := r.tenancy.Tenant("acme")
		var users []meta.Op
		for i := range MaxUsersPerTenant - 2 {
			users = append(users, (&userRecord{Tenant: "acme", TenantID: info.ID, Name: fmt.Sprint("user", i)}).put())
		}
		for batch := range slices.Chunk(users, meta.MaxTxnItems) {
			_, err := r.store.Commit(t.Context(), meta.Txn{Then: batch})
			must(t, err)
		}
		var group sync.WaitGroup
		for i, node := range []*rig{r, openRig(t, r.store.Client())} {
			for j := range 3 {
				group.Go(func() {
					if err := node.CreateUser(t.Context(), fmt.Sprintf("acme/late%d%d", i, j), UserChange{}); err != nil {
						wantError(t, err, tenancy.ErrConflict, "limit")
					}
				})
			}
		}
		group.Wait()
		must(t, r.Sync(t.Context()))
		equal(t, "users", len(r.Users("acme")), MaxUsersPerTenant)
		must(t, r.tenancy.DeleteTenant(t.Context(), "acme"))
		must(t, r.Sweep(t.Context()))
		equal(t, "users left in the store", strings.Count(r.stored(), userPrefix), 1)
	})
}

func TestLoginsGoOnWithoutTheStore(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.create("acme/alice", "secret")
		token := r.token("acme/alice")
		r.store.SetAvailable(false)
		must(t, r.CatchUp(t.Context()))
		r.loggedIn(byScram512("acme/alice", "secret"))
		r.loggedIn(byBearer(token))
		r.wantRefused(byPlain("acme/alice", "guess"))
	})
}

func TestStrangersShareACatchUp(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var strangers sync.WaitGroup
		r.catchUps.turn <- struct{}{}
		for range 100 {
			strangers.Go(func() { equal(t, "catching up", r.CatchUp(t.Context()), nil) })
		}
		synctest.Wait()
		<-r.catchUps.turn
		strangers.Wait()
		equal(t, "syncs for those who came together", r.catchUps.begun.Load(), 1)
		must(t, r.CatchUp(t.Context()))
		equal(t, "syncs after one more has come", r.catchUps.begun.Load(), 2)
	})
}

func TestANamespaceManagesOnlyItsOwnUsers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		prod := r.lookup("acme/prod")
		for name, change := range map[string]UserChange{
			"own":       {Roles: map[string]Role{"prod": RoleConsume}},
			"shared":    {Roles: map[string]Role{"prod": RoleConsume, "test": RoleConsume}},
			"boss":      {Roles: map[string]Role{"prod": RoleConsume}, TenantAdmin: new(true)},
			"elsewhere": {Roles: map[string]Role{"test": RoleConsume}},
			"idle":      {},
		} {
			must(t, r.CreateUser(t.Context(), "acme/"+name, change))
		}
		set := VerifierChange{Set: map[Method]Verifier{MethodScram256: {Iterations: minIterations}}}
		namespaceAdmin := &Identity{Tenant: "acme", Grants: map[tenancy.NamespaceID]Role{prod.ID: RoleAdmin}}
		for caller, want := range map[*Identity]string{nil: "new own", namespaceAdmin: "new own", {Tenant: "acme", TenantAdmin: true}: "new own shared boss"} {
			var changed []string
			for _, name := range []string{"new", "own", "shared", "boss", "elsewhere", "idle"} {
				if err := r.ChangeVerifiers(t.Context(), caller, prod, name, set); err == nil {
					changed = append(changed, name)
				} else {
					wantError(t, err, ErrForbidden, "alone")
				}
			}
			equal(t, fmt.Sprint("users changed by ", caller), strings.Join(changed, " "), want)
		}
		for name, stays := range map[string]bool{"new": false, "own": true} {
			must(t, r.ChangeVerifiers(t.Context(), namespaceAdmin, prod, name, VerifierChange{Remove: []Method{MethodScram256}}))
			_, err := r.User("acme/" + name)
			equal(t, name+" outlives its last verifier", err == nil, stays)
		}
	})
}

func TestAPasswordThatANamespaceSetsOpensNoOther(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		prod, test := r.lookup("acme/prod"), r.lookup("acme/test")
		want := func(id *Identity, rights string) {
			t.Helper()
			id, err := r.Recheck(id)
			must(t, err)
			equal(t, "rights", fmt.Sprintf("%v|%v|%v", id.Roles(prod), id.Roles(test), id.Administers("acme")), rights)
		}
		r.setByKafka(&Identity{Tenant: "acme", Grants: map[tenancy.NamespaceID]Role{test.ID: RoleAdmin}}, "acme/test", "ops", "planted")
		early := r.loggedIn(byScram256("acme/ops", "planted"))
		r.set("acme/ops", UserChange{Roles: map[string]Role{"prod": RoleConsume}})
		want(early, "|member|false")
		r.set("acme/ops", UserChange{TenantAdmin: new(true)})
		want(r.loggedIn(byPlain("acme/prod/ops", "planted")), "|admin|false")
		user, err := r.User("acme/ops")
		must(t, err)
		equal(t, "where the password counts", user.PasswordWithin, "test")

		r.setByKafka(&Identity{Tenant: "acme", TenantAdmin: true}, "acme/test", "ops", "proper")
		want(r.loggedIn(byPlain("acme/ops", "proper")), "admin|admin|true")
		want(early, "|admin|false")
	})
}

func TestACertificateExpiresOnAKeptConnection(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		subject := certificate(certs.Operator, "", "admin")
		_, err := r.Certificate(subject, here)
		must(t, err)
		time.Sleep(time.Until(subject.Expires) + time.Second)
		_, err = r.Certificate(subject, here)
		equal(t, "the expired certificate", err, errBadCertificate)
	})
}
