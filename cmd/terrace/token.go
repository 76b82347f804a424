package main

import (
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/tenancy/access"
)

const tokensPath = "/v1/tokens"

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
			return change(cmd, http.MethodDelete, tokensPath+pathElement(id), nil)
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
