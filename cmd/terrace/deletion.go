package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

const (
	defaultDeletionTimeout = "10m"
	// Each look may list buckets, so looks grow rarer.
	firstDeletionPoll = 250 * time.Millisecond
	lastDeletionPoll  = 5 * time.Second
)

// deleted is what delete --wait prints.
type deleted struct {
	admin.Outcome
	Namespaces []admin.Deletion `json:"namespaces"`
}

func (l policyLevel) deleteCommand(short string) *cobra.Command {
	var wait bool
	var timeout time.Duration
	cmd := confirming(&cobra.Command{
		Use: "delete " + l.argument, Short: short, Args: arguments(1, 1),
		Long: short + ".\nIt says how much that is, and asks first. Its clients are refused from then on.\n" +
			"--wait reports what is gone and what remains, and can be used again for an hour after the deletion.",
		Example: fmt.Sprintf("  terrace %[1]s delete %[2]s\n  terrace %[1]s delete %[2]s --yes --wait", l.noun, l.sample),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := l.path(args[0])
			if err != nil {
				return err
			}
			if !wait {
				return askFirst(cmd, func(confirm bool) error {
					return change(cmd, http.MethodDelete, path+when(confirm, "?confirm=true"), nil)
				})
			}
			return deleteAndWait(cmd, path, strings.ToLower(args[0]), timeout)
		},
	})
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the data is removed, and report what is gone and what remains")
	cmd.Flags().Var(newTimeFlag(&timeout, defaultDeletionTimeout), "timeout", "how long --wait waits")
	return cmd
}

func deleteAndWait(cmd *cobra.Command, path, name string, timeout time.Duration) error {
	tenant, namespace, _ := strings.Cut(name, "/")
	var result deleted
	look := func() (err error) {
		path := tenantsPath + pathElement(tenant) + "/deletions" + when(namespace != "", "?namespace="+namespace)
		deletions, err := callAPI[[]admin.Deletion](cmd, http.MethodGet, path, nil)
		if err == nil {
			result.Namespaces = deletions
		}
		return err
	}
	err := askFirst(cmd, func(confirm bool) (err error) {
		result.Outcome, err = callAPI[admin.Outcome](cmd, http.MethodDelete, path+when(confirm, "?confirm=true"), nil)
		return err
	})
	if failure, refused := errors.AsType[*apiError](err); refused && failure.model.Status == http.StatusNotFound {
		if look() == nil && len(result.Namespaces) > 0 {
			result.Message, err = name+" was deleted before", nil
		}
	}
	if err != nil {
		return err
	}
	note(cmd, "%s", result.Message)
	warn(cmd, result.Warnings)
	noted := time.Now()
	waited := awaitDeletion(cmd.Context(), timeout, func() error {
		if err := look(); err != nil || !slices.ContainsFunc(result.Namespaces, underWay) {
			return err
		}
		if time.Since(noted) >= progressEvery {
			noted = time.Now()
			first := result.Namespaces[slices.IndexFunc(result.Namespaces, underWay)]
			note(cmd, "%s: waiting for %s", first.Namespace, first.Remains[0].Detail)
		}
		return errors.New("data is still being removed")
	})
	if err := show(cmd, result, func(t *table) { drawDeletions(t, result.Namespaces) }); err != nil || waited == nil {
		return err
	}
	return fmt.Errorf("%s is deleted, but the wait is over (%w): the removal goes on, and the same command waits again", name, waited)
}

func awaitDeletion(ctx context.Context, timeout time.Duration, look func() error) error {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = firstDeletionPoll, lastDeletionPoll
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, look() },
		backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(max(timeout, time.Nanosecond)))
	return err
}

func underWay(d admin.Deletion) bool {
	return slices.ContainsFunc(d.Remains, func(l admin.Leftover) bool { return l.Pending })
}

var tierNames = map[string]string{
	admin.TierTopics: "topics, groups and transactions", admin.TierBookies: "ledgers on bookies", admin.TierStores: "objects in stores",
}

func drawDeletions(t *table, deletions []admin.Deletion) {
	for _, d := range deletions {
		for _, tier := range d.Gone {
			t.row(d.Namespace, "gone", tierNames[tier])
		}
		for _, left := range d.Remains {
			t.row(d.Namespace, "remains", left.Detail)
		}
	}
}
