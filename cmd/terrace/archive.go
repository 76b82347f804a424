package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers"
	"github.com/terrace/terrace/offload/objectstore"
)

const (
	archiveArgsUsage = "URL [tenant[/namespace[/topic]]]"
	// maxArchiveHints bounds the topics that an error lists.
	maxArchiveHints = 10
	// archiveProgressEvery is also how long work must take before its progress is shown.
	archiveProgressEvery = 3 * time.Second
)

func newArchiveCommand() *cobra.Command {
	cmd := group("archive", "Read offloaded records with no cluster running, or restore them to one",
		newArchiveLsCommand(), newArchiveCatCommand(), newArchiveVerifyCommand(), newArchiveExportCommand(), newArchiveRestoreCommand())
	cmd.Long = `Read offloaded records with no cluster running, or restore them to one.

URL is the store's own: s3://bucket/prefix, file:///directory, or the path of a directory, such as
data/archive. Credentials come from the AWS_* variables, unless a profile or a file is named.
Work that takes more than a few seconds reports its progress on standard error.`
	return cmd
}

// archiveListing is what a command's arguments and flags select. It has at least one partition.
type archiveListing struct {
	bucket     archive.Bucket
	reader     *archive.Reader
	partitions []archive.Partition
	filter     archive.Filter
}

// segments returns those of a partition that reach into the filter's bounds.
func (l archiveListing) segments(p archive.Partition) []archive.Segment {
	return slices.DeleteFunc(slices.Clone(p.Segments), func(s archive.Segment) bool { return !l.filter.Overlaps(s) })
}

// gaps describes those of a partition that reach into the filter's offsets.
func (l archiveListing) gaps(p archive.Partition) (gaps []string) {
	for _, gap := range p.Gaps() {
		if gap.To > l.filter.FromOffset && (l.filter.ToOffset == 0 || gap.From < l.filter.ToOffset) {
			gaps = append(gaps, fmt.Sprintf("%s partition %d: no segment holds offsets %d to %d", archiveTopic(p), p.Index, gap.From, gap.To-1))
		}
	}
	return gaps
}

func (l archiveListing) stateProblems() (problems []string) {
	for _, p := range l.partitions {
		if p.StateErr != nil {
			problems = append(problems, p.StateErr.Error())
		}
	}
	return slices.Compact(problems)
}

// requireSegments keeps an archive that has lost its manifests from passing for one with no records.
func (l archiveListing) requireSegments() error {
	if slices.ContainsFunc(l.partitions, func(p archive.Partition) bool { return len(p.Segments) > 0 }) {
		return nil
	}
	return errors.New("none of the objects here has a manifest: an upload is unfinished, or the .json files are missing")
}

// withArchive opens the store that the arguments name, and lists their scope in it.
func withArchive(cmd *cobra.Command, selection *archiveSelection, args []string, use func(archiveListing) error) error {
	filter, err := selection.filter(cmd.Flags().Changed("to-offset"))
	if err != nil {
		return err
	}
	driver, err := openArchiveStore(cmd, selection.store, args[0])
	if err != nil {
		return err
	}
	defer driver.Close()

	scope := ""
	if len(args) > 1 {
		scope = foldArchiveScope(args[1])
	}
	listing := archiveListing{bucket: driver, reader: archive.NewReader(driver), filter: filter}
	stop := showArchiveProgress(cmd, listing)
	listing.partitions, err = listing.reader.List(cmd.Context(), scope)
	stop()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no directory %s: the path is wrong, or nothing has been offloaded to it yet", args[0])
	case err != nil:
		return err
	case len(listing.partitions) == 0:
		return explainEmptyArchive(cmd, listing.reader, args[0], scope)
	}
	if listing.partitions, err = selection.narrow(listing.partitions); err != nil {
		return err
	}
	defer showArchiveProgress(cmd, listing)()
	return use(listing)
}

// showArchiveProgress reports on a listing, or on the reading of one that is done, until it is stopped.
func showArchiveProgress(cmd *cobra.Command, listing archiveListing) (stop func()) {
	var total int64
	for _, p := range listing.partitions {
		for _, segment := range listing.segments(p) {
			total += segment.Bytes
		}
	}
	stderr := cmd.ErrOrStderr()
	return reportEvery(archiveProgressEvery, func() {
		if progress := listing.reader.Progress(); listing.partitions == nil {
			fmt.Fprintf(stderr, "listing: %d segments so far\n", progress.Manifests)
		} else if progress.Bytes > 0 {
			fmt.Fprintf(stderr, "read %s of at most %s\n", byteSize(progress.Bytes), byteSize(max(total, progress.Bytes)))
		}
	})
}

func openArchiveStore(cmd *cobra.Command, store drivers.Config, location string) (objectstore.Driver, error) {
	store, err := archiveStoreAt(store, location)
	if err != nil {
		return nil, err
	}
	return drivers.Open(cmd.Context(), store)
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
