package main

import (
	"net/http"
	"net/url"
	"regexp"
	"strconv"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/token"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

func newExportCommand() *cobra.Command {
	var tenant string
	cmd := &cobra.Command{
		Use: "export", Short: "Write tenants, namespaces, policies, routes and roles as a file for apply", Args: arguments(0, 0),
		Long:    "Write tenants, namespaces, policies, routes and users' roles as YAML, in the form that `terrace apply` reads.\nIt has no secrets.",
		Example: "  terrace export > tenants.yaml\n  terrace export --tenant acme > acme.yaml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			layout, err := callAPI[admin.Layout](cmd, http.MethodGet, layoutPath+when(tenant != "", "?tenant="+url.QueryEscape(tenant)), nil)
			if err != nil {
				return err
			}
			if wantsJSON(cmd) {
				return showJSON(cmd.OutOrStdout(), layout)
			}
			text, err := yaml.MarshalWithOptions(layout, yaml.IndentSequence(true), yaml.CustomMarshaler(quoteYAML))
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&tenant, "tenant", "", "only this `TENANT`")
	return cmd
}

var plainYAML = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/,-]*$`)

// quoteYAML escapes what a terminal would obey, which the library would write as it is.
func quoteYAML(text string) ([]byte, error) {
	if plainYAML.MatchString(text) && !token.IsNeedQuoted(text) {
		return []byte(text), nil
	}
	return []byte(strconv.Quote(text)), nil
}
