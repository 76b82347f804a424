package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

const (
	layoutPath    = "/v1/layout"
	standardInput = "-"
)

func newApplyCommand() *cobra.Command {
	var path string
	var request admin.ApplyRequest
	cmd := confirming(&cobra.Command{
		Use: "apply -f FILE", Short: "Make tenants, namespaces, policies, routes and roles match a file", Args: arguments(0, 0),
		Long: "Make tenants, namespaces, policies, routes and users' roles match a YAML file, in the form that `terrace export` writes.\n" +
			"The whole file is checked before anything changes, and applying it again changes nothing.\n" +
			"Nothing is removed without --prune, which says how much data it would delete, and asks first.",
		Example: "  terrace apply -f tenants.yaml --dry-run\n  terrace apply -f tenants.yaml\n  terrace apply -f acme.yaml --tenant acme --prune",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if path == "" {
				return usageError(cmd, "name the file with -f")
			}
			file, err := openLayoutFile(cmd, path)
			if err != nil {
				return inFile(path, err)
			}
			request.Layout = file.Layout
			return askFirst(cmd, func(confirm bool) error {
				request.Confirm = confirm
				applied, err := callAPI[admin.Applied](cmd, http.MethodPost, layoutPath, request)
				if err != nil {
					request.Removals = removalsAskedAbout(err)
					return file.explain(path, err)
				}
				defer warn(cmd, applied.Warnings)
				return show(cmd, applied, func(t *table) { drawApplied(t, applied) })
			})
		},
	})
	flags := cmd.Flags()
	flags.StringVarP(&path, "file", "f", "", "the `FILE`, or - for standard input")
	flags.BoolVar(&request.DryRun, "dry-run", false, "show the differences, and change nothing")
	flags.BoolVar(&request.Prune, "prune", false, "also remove what the file's sections do not list")
	flags.StringVar(&request.Tenant, "tenant", "", "apply only this `TENANT`'s part of the file")
	return cmd
}

// removalsAskedAbout returns what ties an answer to the server's question, if the error is one.
func removalsAskedAbout(err error) (digest string) {
	if failure, ok := errors.AsType[*apiError](err); ok && failure.model.Status == admin.StatusUnconfirmed && len(failure.model.Errors) > 0 {
		digest, _ = failure.model.Errors[0].Value.(string)
	}
	return digest
}

func openLayoutFile(cmd *cobra.Command, path string) (*layoutFile, error) {
	if path == standardInput {
		return readLayoutFile(cmd.InOrStdin())
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // The caller names the path.
	}
	defer file.Close()
	return readLayoutFile(file)
}

// inFile puts a file's name before each line of an error.
func inFile(path string, err error) error {
	if path == standardInput {
		path = "standard input"
	}
	return errors.New(path + ": " + strings.ReplaceAll(err.Error(), "\n", "\n"+path+": "))
}

// explain turns the places at which the server found fault into lines.
func (f *layoutFile) explain(path string, err error) error {
	failure, reported := errors.AsType[*apiError](err)
	if !reported || failure.model.Status != http.StatusBadRequest || len(failure.model.Errors) == 0 {
		return err
	}
	var faults []error
	for _, detail := range failure.model.Errors {
		if line := f.lineOf(detail.Location); line > 0 {
			faults = append(faults, faultAt(line, "%s", detail.Message))
		} else {
			faults = append(faults, errors.New(detail.Message))
		}
	}
	return fmt.Errorf("%w\nnothing was changed", inFile(path, errors.Join(faults...)))
}

var actionSigns = map[string]string{admin.ActionCreate: "+", admin.ActionChange: "~", admin.ActionDelete: "-"}

func drawApplied(t *table, applied admin.Applied) {
	for _, d := range applied.Differences {
		t.row(actionSigns[d.Action] + " " + d.String())
		for _, f := range d.Fields {
			switch {
			case f.Before == "":
				t.row("    + " + f.Key + ": " + f.After)
			case f.After == "":
				t.row("    - " + f.Key + ": " + f.Before)
			default:
				t.row("    ~ " + f.Key + ": " + f.Before + " -> " + f.After)
			}
		}
	}
	t.row(applied.Message)
	if applied.Loss != "" {
		t.row(applied.Loss)
	}
}
