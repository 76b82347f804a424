package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/certs/certstest"
	"github.com/terrace/terrace/tenancy/access"
)

// openUsers follows the cluster's users, as a broker does.
func (o *operator) openUsers() *access.Registry {
	users, err := access.Open(o.Context(), access.Options{Store: o.brokers[0].Store, Tenancy: o.brokers[0].Tenancy})
	o.check(err)
	o.Cleanup(users.Close)
	return users
}

func TestUserCommands(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.ok("namespace create acme/test")
		o.stdin = "\ufeff pass word \r\n"
		if said := o.ok("user create ACME/Alice@example.com --role Prod=ADMIN --password-stdin", "password set"); strings.Contains(said, "pass word") {
			o.Errorf("the password is shown: %s", said)
		}
		_, _, err := o.openUsers().Begin("PLAIN", access.Origin{}).Step(o.Context(), []byte("\x00acme/Alice@example.com\x00 pass word "))
		o.check(err)
		o.ok("user set acme/Alice@example.com --role acme/test=produce --role test=consume --tenant-admin")
		o.ok("user get acme/Alice@example.com", "tenant admin: yes", "roles: prod=admin test=produce,consume", "home: prod", "SCRAM-SHA-512")
		o.ok("user set acme/Alice@example.com --role prod=none --tenant-admin=false --no-password", "warning: the user has no home")
		o.ok("user list acme", "acme/Alice@example.com - - prod test=produce,consume")
		o.ok("user create public/idle", "warning: the user has no role")
		if users := decoded[[]admin.User](o, "user list"); len(users) != 2 {
			o.Errorf("all users: %+v", users)
		}

		o.fails("user create alice", "write tenant/user")
		o.fails("user create acme/bob --password-stdin", "no password")
		o.fails("user create acme/bob --role admin", "NAMESPACE=ROLE")
		o.fails("user create acme/bob --role prod=owner", "not a role")
		o.fails("user create acme/bob --role stage=admin", "does not exist")
		o.fails("user set public/idle", "nothing to change")
		o.fails("user list globex", "does not exist")
		o.ok("user delete public/idle", "deleted user public/idle")
		o.fails("user get public/idle", "does not exist")
		o.ok("user whoami", "name: anonymous")
	})
}

func TestTokenCommands(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.ok("user create acme/alice --role prod=admin")
		printed, _, _ := o.exec("token create acme/prod/alice --lifetime 12h --note deploys")
		token := strings.TrimSuffix(printed, "\n")
		who, err := o.openUsers().Token(o.Context(), token, "")
		o.check(err)
		if who.String() != "acme/alice" || who.Namespace != "prod" {
			o.Errorf("the token logs in %+v", who)
		}
		operators := decoded[admin.NewToken](o, "token create --operator monitoring")
		if listed := o.ok("token list", operators.ID+" operator:monitoring", "acme/prod/alice", "deploys"); strings.Contains(listed, token) {
			o.Errorf("a token is listed: %s", listed)
		}

		o.fails("token create alice", "with --operator")
		o.fails("token create acme/bob", "does not exist")
		o.fails("token create acme/alice --lifetime unlimited", "a token lasts from")
		o.ok("token revoke "+token, "of acme/prod/alice")
		o.ok("user delete --operator monitoring", "revoked the tokens")
		o.fails("token revoke "+operators.ID, "there is no token")

		o.fails("oidc set sso --issuer ftp://sso.example --audience terrace --user acme/{sub}", "not an https URL")
		key := filepath.Join(certstest.New(o).Dir(certs.Operator, "bob"), "tls.key")
		o.fails("oidc set sso --issuer ftp://sso.example --audience terrace --user acme/{sub} --ca "+key, "other than certificates")
		o.fails("oidc delete sso", "there is no provider")
		o.ok("oidc list", "PROVIDER")
	})
}
