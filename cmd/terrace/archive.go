package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers"
	"github.com/terrace/terrace/offload/objectstore"
)

const (
	archiveArgsUsage = "URL [tenant[/namespace[/topic]]]"
	// maxArchiveHints bounds the topics that an error lists.
	maxArchiveHints = 10
)

func newArchiveCommand() *cobra.Command {
	store := new(drivers.Config)
	cmd := group("archive", "List, print and verify offloaded records, with no cluster running",
		newArchiveLsCommand(store), newArchiveCatCommand(store), newArchiveVerifyCommand(store))
	cmd.Long = `List, print and verify offloaded records, with no cluster running.

URL is the store's own: s3://bucket/prefix, file:///directory, or the path of a directory, such as
data/archive. Credentials come from the AWS_* variables, unless a profile or a file is named.`
	flags := cmd.PersistentFlags()
	flags.StringVar(&store.Driver, "driver", "", "aws, minio or file (default: file for a directory, minio with --endpoint, else aws)")
	flags.StringVar(&store.Endpoint, "endpoint", "", "address of a store other than AWS, such as http://127.0.0.1:9000")
	flags.StringVar(&store.Region, "region", "", "the bucket's region")
	flags.StringVar(&store.Profile, "profile", "", "profile in AWS's shared credentials file")
	flags.StringVar(&store.CredentialsFile, "credentials-file", "", "file in the format of AWS's shared credentials file")
	flags.StringVar(&store.RoleARN, "role-arn", "", "role to assume, with the aws driver")
	return cmd
}

// archiveListing is what a command's arguments select. It has at least one partition.
type archiveListing struct {
	reader     *archive.Reader
	partitions []archive.Partition
}

// requireSegments keeps an archive that has lost its manifests from passing for one with no records.
func (l archiveListing) requireSegments() error {
	if slices.ContainsFunc(l.partitions, func(p archive.Partition) bool { return len(p.Segments) > 0 }) {
		return nil
	}
	return errors.New("none of the objects here has a manifest: an upload is unfinished, or the .json files are missing")
}

// withArchive opens the store that the arguments name, and lists their scope in it.
func withArchive(cmd *cobra.Command, store drivers.Config, args []string, use func(archiveListing) error) error {
	store, err := archiveStoreAt(store, args[0])
	if err != nil {
		return err
	}
	driver, err := drivers.Open(cmd.Context(), store)
	if err != nil {
		return err
	}
	defer driver.Close()

	scope := ""
	if len(args) > 1 {
		scope = foldArchiveScope(args[1])
	}
	reader := archive.NewReader(driver)
	partitions, err := reader.List(cmd.Context(), scope)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no directory %s: the path is wrong, or nothing has been offloaded to it yet", args[0])
	case err != nil:
		return err
	case len(partitions) == 0:
		return explainEmptyArchive(cmd, reader, args[0], scope)
	}
	return use(archiveListing{reader, partitions})
}

// archiveStoreAt completes a store's description, with paths taken from the working directory.
func archiveStoreAt(store drivers.Config, location string) (_ drivers.Config, err error) {
	if location == "" {
		return store, errors.New("the URL is empty: write s3://bucket/prefix or a directory")
	}
	if store.URL = location; !strings.Contains(location, "://") {
		dir, err := filepath.Abs(location)
		if err != nil {
			return store, err
		}
		store.URL = objectstore.DirURL(dir)
	}
	if store.CredentialsFile != "" {
		store.CredentialsFile, err = filepath.Abs(store.CredentialsFile)
	}
	return store, err
}

// foldArchiveScope folds capitals in a tenant's and a namespace's name, but not in a topic's.
func foldArchiveScope(scope string) string {
	parts := strings.Split(strings.TrimSuffix(scope, "/"), "/")
	for i := range min(len(parts), 2) {
		parts[i] = strings.ToLower(parts[i])
	}
	return strings.Join(parts, "/")
}

func explainEmptyArchive(cmd *cobra.Command, reader *archive.Reader, location, scope string) error {
	// The nearest scope that holds something shows what the user may have meant.
	for wider := scope; wider != ""; {
		wider = wider[:max(0, strings.LastIndex(wider, "/"))]
		partitions, err := reader.List(cmd.Context(), wider)
		if err != nil {
			return fmt.Errorf("%s holds nothing of %s", location, scope)
		}
		var topics []string
		for _, p := range partitions {
			topics = append(topics, archiveTopic(p))
		}
		if topics = slices.Compact(topics); len(topics) > maxArchiveHints {
			topics = append(topics[:maxArchiveHints], "and more")
		}
		if len(topics) > 0 {
			return fmt.Errorf("%s holds nothing of %s; it has %s", location, scope, strings.Join(topics, ", "))
		}
	}
	return fmt.Errorf("%s holds no archived segments: nothing has been offloaded to it yet, or it is not the store's own URL", location)
}

func archiveTopic(p archive.Partition) string { return p.Tenant + "/" + p.Namespace + "/" + p.Topic }

func describeArchiveGap(p archive.Partition, gap archive.Gap) string {
	return fmt.Sprintf("%s partition %d: no segment holds offsets %d to %d", archiveTopic(p), p.Index, gap.From, gap.To-1)
}
