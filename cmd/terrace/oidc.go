package main

import (
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/tenancy/access"
)

const providersPath = "/v1/oidc"

func newOIDCCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "List the providers", Args: arguments(0, 0), Example: "  terrace oidc list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return query(cmd, providersPath, func(t *table, providers []access.Provider) {
				t.row("PROVIDER", "ISSUER", "AUDIENCE", "USER", "KEYS URL", "OWN CA")
				for _, p := range providers {
					t.row(p.Name, p.Issuer, p.Audience, p.User, p.KeysURL, when(p.CA != "", "yes"))
				}
			})
		},
	}
	remove := &cobra.Command{
		Use: "delete PROVIDER", Short: "Stop trusting a provider, and end the connections that used it", Args: arguments(1, 1),
		Example: "  terrace oidc delete acme-sso",
		RunE: func(cmd *cobra.Command, args []string) error {
			return change(cmd, http.MethodDelete, providersPath+pathElement(args[0]), nil)
		},
	}
	return group("oidc", "Manage the OIDC providers whose tokens log users in", newOIDCSetCommand(), list, remove)
}

func newOIDCSetCommand() *cobra.Command {
	var provider access.Provider
	var caFile string
	cmd := &cobra.Command{
		Use: "set PROVIDER --issuer URL --audience TEXT --user TEMPLATE", Short: "Define or replace a provider, after fetching its keys",
		Long: `Define or replace a provider, after fetching its keys.

The template says which user a token logs in, with the names of claims in braces. That user must exist,
and has the roles that "terrace user" gave it. A provider can reach only the tenants that its template can name.`,
		Example: `  terrace oidc set acme-sso --issuer https://sso.acme.example/realms/main --audience terrace --user 'acme/{sub}'
  terrace oidc set central --issuer https://id.example --audience terrace --user '{tenant}/{namespace}/{client_id}'`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if provider.Name = args[0]; provider.Issuer == "" || provider.Audience == "" || provider.User == "" {
				return usageError(cmd, "--issuer, --audience and --user are all needed")
			}
			if caFile != "" {
				var err error
				if provider.CA, err = certs.ReadForeign(caFile); err != nil {
					return fmt.Errorf("--ca: %w", err)
				}
			}
			return change(cmd, http.MethodPost, providersPath, provider)
		},
	}
	cmd.Flags().StringVar(&provider.Issuer, "issuer", "", "the `URL` that tokens have as iss")
	cmd.Flags().StringVar(&provider.Audience, "audience", "", "what tokens must have in aud")
	cmd.Flags().StringVar(&provider.User, "user", "", "tenant/user or tenant/namespace/user, with claims in braces")
	cmd.Flags().StringVar(&provider.KeysURL, "keys-url", "", "the `URL` of the JWKS, if the issuer has no discovery document")
	cmd.Flags().StringVar(&caFile, "ca", "", "a `file` of PEM certificates to trust for the provider, in place of the system's")
	return cmd
}
