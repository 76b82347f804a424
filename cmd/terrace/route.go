package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

const routesPath = "/v1/routes"

func newRouteCommand() *cobra.Command {
	cmd := group("route", "Decide which namespace each Kafka connection lands in",
		newRouteAddCommand(), newRouteListCommand(), newRouteDeleteCommand(), newRouteTestCommand(), newRouteSeenCommand(), newRouteDefaultCommand())
	cmd.Long = cmd.Short + `.

A bound listener, or a client ID of the form tenant/namespace/anything, names the namespace outright.
Otherwise the rules apply: exact, then the longest prefix, then patterns in the order of adding.
What is left goes to the default namespace.`
	return cmd
}

// ruleFlags gives a command a flag for each kind of rule, and returns the reader of the one given.
func ruleFlags(cmd *cobra.Command) func() (admin.Rule, error) {
	usages := map[tenancy.RuleKind]string{
		tenancy.RuleExact:    "this `client-id`",
		tenancy.RulePrefix:   "client IDs that begin with this `text`",
		tenancy.RulePattern:  "client IDs that this `regexp` matches from end to end",
		tenancy.RuleListener: "every connection to the listener of this `name`",
	}
	given := map[tenancy.RuleKind]*[]string{}
	for kind, usage := range usages {
		given[kind] = cmd.Flags().StringArray(string(kind), nil, usage)
	}
	return func() (admin.Rule, error) {
		var rules []admin.Rule
		for kind, matches := range given {
			for _, match := range *matches {
				rules = append(rules, admin.Rule{Kind: string(kind), Match: match})
			}
		}
		if len(rules) != 1 {
			return admin.Rule{}, usageError(cmd, "give exactly one of --exact, --prefix, --pattern and --listener, with a value")
		}
		return rules[0], nil
	}
}

func newRouteAddCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "add --exact|--prefix|--pattern|--listener MATCH TENANT/NAMESPACE", Short: "Add a rule", Args: arguments(1, 1),
		Example: `  terrace route add --prefix billing- acme/prod
  terrace route add --pattern '.*-staging-[0-9]+' acme/staging
  terrace route add --listener connect acme/prod`,
	}
	readRule := ruleFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		rule, err := readRule()
		if err != nil {
			return err
		}
		rule.Namespace = args[0]
		return change(cmd, http.MethodPost, routesPath, rule)
	}
	return cmd
}

func newRouteDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete --exact|--prefix|--pattern|--listener MATCH", Short: "Delete a rule", Args: arguments(0, 0),
		Example: "  terrace route delete --prefix billing-",
	}
	readRule := ruleFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		rule, err := readRule()
		if err != nil {
			return err
		}
		return change(cmd, http.MethodDelete, routesPath+"?"+url.Values{"kind": {rule.Kind}, "match": {rule.Match}}.Encode(), nil)
	}
	return cmd
}

func newRouteListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the rules, in the order in which they apply", Args: arguments(0, 0), Example: "  terrace route list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return query(cmd, routesPath, func(t *table, routes admin.Routes) {
				t.row("KIND", "MATCH", "NAMESPACE")
				for _, rule := range routes.Rules {
					t.row(rule.Kind, rule.Match, rule.Namespace+when(rule.Missing, " (deleted: clients are refused)"))
				}
				t.row("default", "", describeDefault(routes.Default))
			})
		},
	}
}

func describeDefault(namespace string) string {
	return namespace + when(namespace == "", "off: clients that nothing places are refused")
}

func newRouteDefaultCommand() *cobra.Command {
	var off bool
	cmd := &cobra.Command{
		Use: "default [TENANT/NAMESPACE | --off]", Short: "Show, change or switch off the default namespace", Args: arguments(0, 1),
		Example: "  terrace route default\n  terrace route default acme/sandbox\n  terrace route default --off",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case off && len(args) == 1:
				return usageError(cmd, "give a namespace or --off, not both")
			case off:
				return change(cmd, http.MethodPut, routesPath+"/default", admin.DefaultRoute{})
			case len(args) == 1:
				// An empty argument, from a variable that is not set, must not act as --off.
				if _, err := tenancy.ParseNamespace(args[0]); err != nil {
					return err
				}
				return change(cmd, http.MethodPut, routesPath+"/default", admin.DefaultRoute{Namespace: args[0]})
			}
			routes, err := callAPI[admin.Routes](cmd, http.MethodGet, routesPath, nil)
			if err != nil {
				return err
			}
			return show(cmd, admin.DefaultRoute{Namespace: routes.Default}, func(t *table) { t.row(describeDefault(routes.Default)) })
		},
	}
	cmd.Flags().BoolVar(&off, "off", false, "refuse the clients that nothing else places")
	return cmd
}

func newRouteTestCommand() *cobra.Command {
	var listener string
	cmd := &cobra.Command{
		Use: "test CLIENT-ID", Short: "Say which namespace a client would get, and by which rule", Args: arguments(1, 1),
		Long:    "Say which namespace a client would get, and by which rule. The exit status is 1 if it would be refused.",
		Example: "  terrace route test billing-worker-7\n  terrace route test --listener connect connector-producer-0",
		RunE: func(cmd *cobra.Command, args []string) error {
			path := routesPath + "/test?" + url.Values{"client_id": {args[0]}, "listener": {listener}}.Encode()
			routing, err := callAPI[admin.Routing](cmd, http.MethodGet, path, nil)
			if err != nil {
				return err
			}
			err = show(cmd, routing, func(t *table) {
				if routing.Refusal == "" {
					t.row(routing.Namespace + ", by " + routing.By)
				}
			})
			if err == nil && routing.Refusal != "" {
				err = errors.New("refused: " + routing.Refusal)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&listener, "listener", cluster.DefaultListener, "the `name` of the listener that it connects to")
	return cmd
}

func newRouteSeenCommand() *cobra.Command {
	var refused bool
	cmd := &cobra.Command{
		Use: "seen", Short: "List recent client IDs, where each went, and why any was refused", Args: arguments(0, 0),
		Example: "  terrace route seen\n  terrace route seen --refused",
		RunE: func(cmd *cobra.Command, _ []string) error {
			seen, err := callAPI[admin.Seen](cmd, http.MethodGet, routesPath+"/seen", nil)
			if err != nil {
				return err
			}
			defer warn(cmd, seen.Warnings)
			seen.Clients = slices.DeleteFunc(seen.Clients, func(s admin.Sighting) bool { return refused && s.Refusal == "" })
			return show(cmd, seen, func(t *table) {
				t.row("CLIENT ID", "USER", "LISTENER", "BROKERS", "COUNT", "LAST", "NAMESPACE")
				for _, s := range seen.Clients {
					outcome := s.Namespace + ", by " + s.By
					if s.Refusal != "" {
						outcome = "refused: " + s.Refusal
					}
					t.row(s.ClientID, s.User, s.Listener, strings.Trim(fmt.Sprint(s.Brokers), "[]"), s.Count, humanize.Time(s.Last), outcome)
				}
			})
		},
	}
	cmd.Flags().BoolVar(&refused, "refused", false, "list only the clients that were refused")
	return cmd
}
