package main

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

func userPath(name access.Name) string {
	return tenantsPath + pathElement(name.Tenant) + "/users" + pathElement(name.User)
}

func newUserCommand() *cobra.Command {
	create := userChangeCommand(http.MethodPost, &cobra.Command{
		Use: "create TENANT/USER", Short: "Create a user",
		Long: `Create a user.

A user without a password logs in by a certificate, a token or an OIDC provider.`,
		Example: `  terrace user create acme/alice --role prod=admin --password-stdin < password.txt
  terrace user create acme/billing --role prod=produce,consume --role test=admin --home prod
  terrace user create acme/ops --tenant-admin`,
	})
	set := userChangeCommand(http.MethodPatch, &cobra.Command{
		Use: "set TENANT/USER", Short: "Change a user's roles, home or password",
		Example: `  terrace user set acme/alice --role test=consume --role prod=none
  terrace user set acme/alice --password-stdin --disconnect
  terrace user set acme/ops --tenant-admin=false`,
	})
	set.Flags().Bool("no-password", false, "remove the password, and end the connections that used it")
	set.Flags().Bool("revoke-certificates", false, "refuse the certificates that have been issued to the user so far")
	set.Flags().Bool("disconnect", false, "end the user's connections, which a new password alone does not")
	set.MarkFlagsMutuallyExclusive("no-password", "password-stdin")
	return group("user", "Manage the users of tenants",
		create, newUserListCommand(), newUserGetCommand(), set, newUserDeleteCommand(), newWhoamiCommand())
}

func userChangeCommand(method string, cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringArray("role", nil, "`NAMESPACE=ROLE`, repeated: admin, produce, consume or member, several with commas, or none")
	flags.String("home", "", "the `NAMESPACE` of clients that name none (default: that of its role, if it has just one)")
	flags.Bool("tenant-admin", false, "let the user run all of the tenant's namespaces and users")
	flags.Bool("password-stdin", false, "read the password from standard input")
	cmd.Args = arguments(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := access.ParseUser(args[0])
		if err != nil {
			return err
		}
		body, err := readUserChange(cmd, name.Tenant)
		if err != nil {
			return err
		}
		if method == http.MethodPatch && len(body.Roles) == 0 && body.Home == nil && body.TenantAdmin == nil && body.Password == nil &&
			!body.RevokeCertificates && !body.Disconnect {
			return usageError(cmd, "nothing to change: give a flag, such as --role")
		}
		return change(cmd, method, userPath(name), body)
	}
	return cmd
}

func readUserChange(cmd *cobra.Command, tenant string) (admin.UserChange, error) {
	body := admin.UserChange{
		Roles: map[string]string{}, RevokeCertificates: switchedOn(cmd, "revoke-certificates"), Disconnect: switchedOn(cmd, "disconnect"),
	}
	// Elsewhere a namespace is written with its tenant, so that is taken here too.
	local := func(namespace string) string { return strings.TrimPrefix(strings.ToLower(namespace), tenant+"/") }
	roles, _ := cmd.Flags().GetStringArray("role") // The flag exists.
	for _, text := range roles {
		namespace, role, found := strings.Cut(text, "=")
		if !found || strings.Contains(role, "=") {
			return body, usageError(cmd, "--role takes one NAMESPACE=ROLE, such as prod=admin, and not %q", text)
		}
		if earlier, again := body.Roles[local(namespace)]; again {
			role = earlier + "," + role
		}
		body.Roles[local(namespace)] = role
	}
	if flag := cmd.Flag("home"); flag.Changed {
		body.Home = new(local(flag.Value.String()))
	}
	if cmd.Flag("tenant-admin").Changed {
		body.TenantAdmin = new(switchedOn(cmd, "tenant-admin"))
	}
	if switchedOn(cmd, "no-password") {
		body.Password = new("")
	}
	if !switchedOn(cmd, "password-stdin") {
		return body, nil
	}
	password, err := readPassword(cmd)
	body.Password = &password
	return body, err
}

func rolesText(roles map[string]string) string {
	var pairs []string
	for _, namespace := range slices.Sorted(maps.Keys(roles)) {
		pairs = append(pairs, namespace+"="+roles[namespace])
	}
	return strings.Join(pairs, " ")
}

func newUserListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list [TENANT]", Short: "List users", Args: arguments(0, 1), Example: "  terrace user list acme",
		RunE: func(cmd *cobra.Command, args []string) error {
			path := "/v1/users"
			if len(args) == 1 {
				scope, err := tenancy.ParseTenant(args[0])
				if err != nil {
					return err
				}
				path = tenantsPath + pathElement(scope.Tenant) + "/users"
			}
			return query(cmd, path, func(t *table, users []admin.User) {
				t.row("USER", "TENANT ADMIN", "PASSWORD", "HOME", "ROLES")
				for _, user := range users {
					t.row(user.Name, when(user.TenantAdmin, "yes"), when(len(user.Mechanisms) > 0, "yes"), user.Home, rolesText(user.Roles))
				}
			})
		},
	}
}

func newUserGetCommand() *cobra.Command {
	return &cobra.Command{
		Use: "get TENANT/USER", Short: "Show a user", Args: arguments(1, 1), Example: "  terrace user get acme/alice",
		RunE: func(cmd *cobra.Command, args []string) error {
			name, err := access.ParseUser(args[0])
			if err != nil {
				return err
			}
			return query(cmd, userPath(name), func(t *table, user admin.User) {
				t.row("name:", user.Name)
				t.row("tenant admin:", when(user.TenantAdmin, "yes"))
				t.row("roles:", rolesText(user.Roles))
				t.row("home:", user.Home)
				t.row("password for:", strings.Join(user.Mechanisms, ", ")+when(len(user.Mechanisms) > 0, ", PLAIN"))
				t.row("created:", user.Created.Format(time.RFC3339))
			})
		},
	}
}

func newUserDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete TENANT/USER", Short: "Delete a user, revoke its tokens and certificates, and end its connections", Args: arguments(1, 1),
		Example: "  terrace user delete acme/alice\n  terrace user delete --operator night-shift",
		RunE: func(cmd *cobra.Command, args []string) error {
			if switchedOn(cmd, "operator") {
				return change(cmd, http.MethodDelete, "/v1/operators"+pathElement(args[0]), nil)
			}
			name, err := access.ParseUser(args[0])
			if err != nil {
				return err
			}
			return change(cmd, http.MethodDelete, userPath(name), nil)
		},
	}
	cmd.Flags().Bool("operator", false, "the argument is the name of an operator")
	return cmd
}

func newWhoamiCommand() *cobra.Command {
	return &cobra.Command{
		Use: "whoami", Short: "Show who the server takes you to be", Args: arguments(0, 0), Example: "  terrace user whoami",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return query(cmd, "/v1/whoami", func(t *table, caller admin.Caller) {
				t.row("name:", caller.Name)
				t.row("operator:", when(caller.Operator, "yes"))
				t.row("tenant admin:", when(caller.TenantAdmin, "yes"))
				t.row("roles:", rolesText(caller.Roles))
				t.row("logged in by:", caller.Method)
				t.row("until:", when(!caller.Expires.IsZero(), caller.Expires.Format(time.RFC3339)))
			})
		},
	}
}
