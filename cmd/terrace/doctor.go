package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/doctor"
	"github.com/terrace/terrace/internal/node"
)

// diagnosis is what the doctor prints.
type diagnosis struct {
	Failures int              `json:"failures"`
	Warnings int              `json:"warnings"`
	Skipped  int              `json:"skipped"`
	Findings []doctor.Finding `json:"findings"`
}

func newDoctorCommand() *cobra.Command {
	var f serveFlags
	var operatorCerts string
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check a node's disks, limits, addresses, certificates, stores and quotas", Args: arguments(0, 0),
		Long: `Check a node's disks, limits, addresses, certificates, stores and quotas, and say what to do about each fault.

Give it the node's flags, variables or --config, and run it as the node's user. The node may be
running or stopped, and its directories are left as they are. Stores and namespaces are checked
through the node if it runs, or through the one that --server or TERRACE_SERVER names.

The exit status is 1 after a failure and, with --strict, after a warning or a skipped check.`,
		Example: `  terrace doctor
  terrace doctor --config /etc/terrace/terrace.yaml --operator-certs certs/operators/admin`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.resolve(cmd.Flags()); err != nil {
				return err
			}
			findings, err := doctor.Examine(cmd.Context(), doctor.Options{
				Config: f.config, Machine: doctor.ThisMachine(),
				Connect:  func(preview node.Preview) (doctor.API, error) { return doctorAPI(cmd, preview, operatorCerts) },
				Progress: func(check string) { showStatus(cmd, "checking %s", check) },
			})
			if showStatus(cmd, ""); err != nil {
				return errors.New("interrupted")
			}
			return showDiagnosis(cmd, findings)
		},
	}
	cmd.Flags().StringVar(&operatorCerts, "operator-certs", "", "an operator's `directory`, to call a node that has --certs-dir; --token does as well")
	cmd.Flags().Bool("strict", false, "also fail on a warning or a skipped check")
	f.define(cmd.Flags())
	return cmd
}

// doctorAPI calls the node that is examined, unless --server names another. The node's own
// directory serves only for its ca.crt, beside a token.
func doctorAPI(cmd *cobra.Command, preview node.Preview, operatorCerts string) (doctor.API, error) {
	token, own := flagOrVariable(cmd, tokenFlag), preview.Addresses[0]
	if preview.CertsDir != "" && operatorCerts == "" && token == "" {
		return nil, errors.New("the API needs --operator-certs or --token")
	}
	addr := doctor.LocalAddr(own)
	if own.Encrypted && addr != own.Listen { // A certificate has the names that clients use.
		host, _, _ := net.SplitHostPort(preview.Addresses[min(2, len(preview.Addresses)-1)].Advertised)
		_, port, _ := net.SplitHostPort(addr)
		addr = net.JoinHostPort(host, port)
	}
	server := cmp.Or(flagOrVariable(cmd, "server"), "http"+when(own.Encrypted, "s")+"://"+addr)
	to, err := newTarget(server, cmp.Or(operatorCerts, preview.CertsDir), token)
	return func(method, path string, reply any) error { return to.call(cmd, method, path, nil, reply) }, err
}

func showDiagnosis(cmd *cobra.Command, findings []doctor.Finding) error {
	counts := map[doctor.Level]int{}
	for _, finding := range findings {
		counts[finding.Level]++
	}
	d := diagnosis{counts[doctor.Failure], counts[doctor.Warning], counts[doctor.Skipped], findings}
	summary := fmt.Sprintf("%s, %s, %d skipped", english.Plural(d.Failures, "failure", ""), english.Plural(d.Warnings, "warning", ""), d.Skipped)
	failed := d.Failures > 0 || switchedOn(cmd, "strict") && d.Warnings+d.Skipped > 0
	err := show(cmd, d, func(t *table) {
		for _, finding := range findings {
			level := string(finding.Level)
			if finding.Level == doctor.Warning || finding.Level == doctor.Failure {
				level = strings.ToUpper(level)
			}
			if t.row(level, finding.Check, words(finding.Detail)); finding.Remedy != "" {
				t.row(" ", " ", "-> "+finding.Remedy)
			}
		}
		if !failed {
			t.row()
			t.row(summary)
		}
	})
	if err == nil && failed {
		return errors.New(summary)
	}
	return err
}
