package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const firstOperator = "admin"

// certsFlags say where the authority is, and whose certificates are meant.
type certsFlags struct {
	dir, lifetime           string
	nodes, operators, users []string
}

func newCertsCommand() *cobra.Command {
	var f certsFlags
	initialise := f.signing(f.initialise, &cobra.Command{
		Use: "init", Short: "Make a cluster's authority, and its first nodes' and operator's certificates",
		Long: `Make a cluster's authority, and its first nodes' and operator's certificates.

Give each node its own directory under nodes/, as --certs-dir. Keep authority/ off the nodes:
its key can make any identity. With no flags this makes node 1, for localhost, and operator admin.`,
		Example: "  terrace certs init\n  terrace certs init --node 1=a.example,10.0.0.1 --node 2=b.example --node 3=c.example",
	})
	issue := f.signing(f.issue, &cobra.Command{
		Use: "issue", Short: "Make certificates for more nodes, operators or users",
		Example: "  terrace certs issue --node 4=d.example\n  terrace certs issue --operator bob --user acme/alice --lifetime 90d",
	})
	renew := f.signing(f.renew, &cobra.Command{
		Use: "renew", Short: "Extend the certificates named, or all of them",
		Long: `Extend the certificates named, or all of them.

Only tls.crt changes. Copy it to its holder: a running node takes it up within seconds.
Hosts given with --node replace those that the certificate had.`,
		Example: "  terrace certs renew\n  terrace certs renew --node 1=a.example,kafka.example",
	})
	list := &cobra.Command{
		Use: "list", Short: "List the certificates, and when each expires", Args: arguments(0, 0), Example: "  terrace certs list --dir certs",
		RunE: func(cmd *cobra.Command, _ []string) error {
			entries, err := f.list()
			if err != nil {
				return err
			}
			return showCertificates(cmd, entries)
		},
	}
	cmd := group("certs", "Make and renew a cluster's certificates, with no cluster needed", initialise, issue, renew, list)
	cmd.PersistentFlags().StringVar(&f.dir, "dir", "certs", "holds the authority, and a directory for each certificate")
	return cmd
}

// signing completes a command that writes certificates.
func (f *certsFlags) signing(sign func(time.Duration) ([]certs.Entry, error), cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringArrayVar(&f.nodes, "node", nil, "a node's ID and the hosts by which clients reach it, `ID[=HOST,...]`; repeats")
	cmd.Flags().StringArrayVar(&f.operators, "operator", nil, "an operator's `NAME`; repeats")
	cmd.Flags().StringArrayVar(&f.users, "user", nil, "a user, `TENANT[/NAMESPACE]/NAME`; repeats")
	cmd.Flags().StringVar(&f.lifetime, "lifetime", "365d", "how long the certificates last, at most as long as the authority")
	cmd.Args = arguments(0, 0)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed(certsDirFlag) {
			return usageError(cmd, "--certs-dir names one holder's directory: name the authority's with --dir")
		}
		lifetime, err := tenancy.ParseTime(f.lifetime)
		if err != nil {
			return fmt.Errorf("--lifetime %q: %w", f.lifetime, err)
		}
		entries, err := sign(lifetime)
		if err != nil {
			return err
		}
		return showCertificates(cmd, entries)
	}
	return cmd
}

func (f *certsFlags) initialise(lifetime time.Duration) ([]certs.Entry, error) {
	if len(f.nodes) == 0 {
		f.nodes = []string{"1"}
	}
	if len(f.operators) == 0 {
		f.operators = []string{firstOperator}
	}
	requests, err := f.requests()
	if err != nil {
		return nil, err
	}
	return certs.Init(f.dir, lifetime, requests...)
}

func (f *certsFlags) issue(lifetime time.Duration) ([]certs.Entry, error) {
	authority, requests, err := f.open()
	if err != nil {
		return nil, err
	}
	if len(requests) == 0 {
		return nil, errors.New("say whose certificate to make, with --node, --operator or --user")
	}
	return authority.Issue(lifetime, requests...)
}

func (f *certsFlags) renew(lifetime time.Duration) ([]certs.Entry, error) {
	authority, requests, err := f.open()
	if err == nil && len(requests) == 0 {
		var all []certs.Entry
		all, err = authority.List()
		for _, entry := range all {
			requests = append(requests, certs.Request{Subject: entry.Subject})
		}
	}
	if err != nil {
		return nil, err
	}
	return authority.Renew(lifetime, requests...)
}

func (f *certsFlags) list() ([]certs.Entry, error) {
	authority, err := certs.OpenAuthority(f.dir)
	if err != nil {
		return nil, err
	}
	return authority.List()
}

func (f *certsFlags) open() (*certs.Authority, []certs.Request, error) {
	requests, err := f.requests()
	if err != nil {
		return nil, nil, err
	}
	authority, err := certs.OpenAuthority(f.dir)
	return authority, requests, err
}

func (f *certsFlags) requests() (requests []certs.Request, failures error) {
	add := func(kind certs.Kind, name string, hosts []string) {
		subject, err := certs.ParseSubject(kind, name)
		if err == nil && kind != certs.Node {
			_, err = access.ParseName(strings.TrimSpace(name)) // A login has the last word on names.
		}
		requests, failures = append(requests, certs.Request{Subject: subject, Hosts: hosts}), errors.Join(failures, err)
	}
	for _, node := range f.nodes {
		id, hosts, _ := strings.Cut(node, "=")
		add(certs.Node, id, strings.FieldsFunc(hosts, func(r rune) bool { return r == ',' || r == ' ' }))
	}
	for _, name := range f.operators {
		add(certs.Operator, name, nil)
	}
	for _, name := range f.users {
		add(certs.User, name, nil)
	}
	return requests, failures
}

func showCertificates(cmd *cobra.Command, entries []certs.Entry) error {
	return show(cmd, entries, func(t *table) {
		t.row("HOLDER", "DIRECTORY", "HOSTS", "EXPIRES")
		for _, entry := range entries {
			t.row(entry.Subject, entry.Dir, strings.Join(entry.Hosts, ","),
				entry.Expires.Format(time.RFC3339)+when(time.Now().After(entry.Expires), " (expired)"))
		}
	})
}
