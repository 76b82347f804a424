package main

import (
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/tenancy/access"
)

const (
	tokensPath    = "/v1/tokens"
	providersPath = "/v1/oidc"
)

func newTokenCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "List the tokens that are valid", Args: arguments(0, 0), Example: "  terrace token list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return query(cmd, tokensPath, func(t *table, tokens []admin.Token) {
				t.row("ID", "OWNER", "EXPIRES", "NOTE")
				for _, token := range tokens {
					t.row(token.ID, when(token.Operator, "operator:")+token.Owner, token.Expires.Format(time.RFC3339), token.Note)
				}
			})
		},
	}
	revoke := &cobra.Command{
		Use: "revoke ID", Short: "Revoke a token, and end the connections that used it", Args: arguments(1, 1),
		Example: "  terrace token revoke k3qz7w2mfj5a",
		RunE: func(cmd *cobra.Command, args []string) error {
			// A whole token is taken too, and its secret stays out of the URL.
			id, err := access.TokenID(args[0])
			if err != nil {
				id = args[0]
			}
			return change(cmd, http.MethodDelete, tokensPath+segment(id), nil)
		},
	}
	return group("token", "Manage the tokens that log in to the HTTP API, and to Kafka by OAUTHBEARER", newTokenCreateCommand(), list, revoke)
}

func newTokenCreateCommand() *cobra.Command {
	var request admin.TokenRequest
	cmd := &cobra.Command{
		Use: "create TENANT[/NAMESPACE]/USER", Short: "Create a token, and print it this once", Args: arguments(1, 1),
		Long: `Create a token, and print it this once.

A token has the rights of its user at the time of its use. With a namespace it has only the rights in that one.`,
		Example: `  terrace token create acme/ops --note "deploy pipeline"
  terrace token create acme/prod/alice --lifetime 12h
  terrace token create --operator monitoring --lifetime 365d`,
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Owner = args[0]
			token, err := callAPI[admin.NewToken](cmd, http.MethodPost, tokensPath, request)
			if err != nil {
				return err
			}
			defer warn(cmd, token.Warnings)
			note(cmd, "created %s, until %s; it cannot be shown again", token.Token, token.Expires.Format(time.RFC3339))
			return show(cmd, token, func(t *table) { t.row(token.Text) })
		},
	}
	cmd.Flags().BoolVar(&request.Operator, "operator", false, "make an operator's token; the argument is its name in the audit log")
	cmd.Flags().StringVar(&request.Lifetime, "lifetime", "", "how long the token lasts, such as 12h or 90d (default 30d)")
	cmd.Flags().StringVar(&request.Note, "note", "", "what the token is for")
	return cmd
}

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
			return change(cmd, http.MethodDelete, providersPath+segment(args[0]), nil)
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
				pem, err := os.ReadFile(caFile)
				if err != nil {
					return fmt.Errorf("--ca-file: %w", err)
				}
				provider.CA = string(pem)
			}
			return change(cmd, http.MethodPost, providersPath, provider)
		},
	}
	cmd.Flags().StringVar(&provider.Issuer, "issuer", "", "the `URL` that tokens have as iss")
	cmd.Flags().StringVar(&provider.Audience, "audience", "", "what tokens must have in aud")
	cmd.Flags().StringVar(&provider.User, "user", "", "tenant/user or tenant/namespace/user, with claims in braces")
	cmd.Flags().StringVar(&provider.KeysURL, "keys-url", "", "the `URL` of the JWKS, if the issuer has no discovery document")
	cmd.Flags().StringVar(&caFile, "ca-file", "", "PEM certificates to trust for the provider, in place of the system's")
	return cmd
}
