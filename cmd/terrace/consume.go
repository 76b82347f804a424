package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

// maxPollRecords are printed between two flushes.
const maxPollRecords = 1000

// consumer is one run of terrace consume.
type consumer struct {
	topic  kafkaTopic
	start  consumeStart
	group  string
	layout string
	count  int
	follow bool

	// unread has what is left of each partition that is still being read. It is nil if none has an end.
	unread   map[int32]*offsetRange
	printed  int
	lastCame time.Time
}

func newConsumeCommand() *cobra.Command {
	var c consumer
	cmd := &cobra.Command{
		Use: "consume " + topicArgument, Short: "Print a topic's records", Args: arguments(1, 1),
		Long: `Print the values of a topic's committed records, a line each, from its beginning to its present end.

--follow goes on waiting for new records, and so do --from-end and --group. A group resumes where
it left off, and commits what has been printed. --count or Ctrl-C ends the wait.

A pipe gets the bytes as they are, and a terminal gets control characters escaped. With --output json,
each line is an object that also has the record's place, time, key and headers. --format is that
of ` + "`terrace archive cat`" + `: '%v' prints the values with nothing between them.`,
		Example: `  terrace consume acme/prod/orders
  terrace consume acme/prod/orders --offset -10 --follow --format '%p/%o %k %v\n'
  terrace consume acme/prod/orders --from-time 2026-03-01T12:00:00Z --output json
  terrace consume acme/prod/orders --group billing --count 100`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("count") && c.count < 1 {
				return usageError(cmd, "--count must be at least 1")
			}
			if err := c.topic.resolve(cmd, args[0]); err != nil {
				return err
			}
			return c.run(cmd)
		},
	}
	flags := cmd.Flags()
	c.start.addFlags(cmd)
	flags.StringVarP(&c.group, "group", "g", "", "read as a member of this consumer group; the start applies where it has no offset")
	flags.IntVarP(&c.count, "count", "n", 0, "stop after this many records")
	flags.BoolVarP(&c.follow, "follow", "f", false, "wait for new records")
	flags.StringVar(&c.layout, "format", "", "print each record by this format string")
	c.topic.addFlags(cmd, "the only partition to read; -1 is all")
	cmd.MarkFlagsMutuallyExclusive("group", "partition")
	return cmd
}

func (c *consumer) run(cmd *cobra.Command) error {
	write, err := c.printer(cmd)
	if err != nil {
		return err
	}
	if c.start.time, err = parseMoment("--from-time", c.start.timeText); err != nil {
		return err
	}
	source, err := c.source(cmd.Context())
	if err != nil || c.finished() {
		return err
	}
	// A marker is often a partition's last offset, so it must be seen for the end to be reached.
	client, err := c.topic.newClient(append(source, kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())...)
	if err != nil {
		return err
	}
	defer client.Close()
	out := bufio.NewWriter(cmd.OutOrStdout())
	c.lastCame = time.Now()
	for err == nil && !c.finished() && cmd.Context().Err() == nil {
		err = c.poll(cmd, client, out, write)
	}
	if c.group != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), c.topic.timeout)
		defer cancel()
		if failure := client.CommitMarkedOffsets(ctx); failure != nil {
			err = errors.Join(err, fmt.Errorf("the group may get these records again, since its commit failed: %w", c.topic.explain(failure)))
		}
	}
	if err == nil && c.unread != nil && !c.finished() {
		return errors.New("interrupted before the end")
	}
	return err
}

func (c *consumer) printer(cmd *cobra.Command) (recordPrinter, error) {
	switch {
	case !wantsJSON(cmd):
		return formatPrinter(cmd, cmp.Or(c.layout, `%v\n`))
	case c.layout != "":
		return nil, usageError(cmd, "give either --format or --output json")
	}
	return func(out *bufio.Writer, record *kgo.Record) error { return newRecordLine(record).print(out) }, nil
}

func (c *consumer) finished() bool {
	return c.unread != nil && len(c.unread) == 0 || c.count > 0 && c.printed >= c.count
}

// poll prints what one fetch brings, and only then lets a group commit it.
func (c *consumer) poll(cmd *cobra.Command, client *kgo.Client, out *bufio.Writer, write recordPrinter) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), quietPause)
	defer cancel()
	fetches := client.PollRecords(ctx, maxPollRecords)
	var handled []*kgo.Record
	for record := range fetches.RecordsAll() {
		left, reading := c.unread[record.Partition]
		if c.count > 0 && c.printed >= c.count {
			break
		}
		if handled = append(handled, record); !record.Attrs.IsControl() && (c.unread == nil || reading && record.Offset < left.end) {
			if err := write(out, record); err != nil {
				return err
			}
			c.printed++
		}
		if reading {
			c.advance(client, record.Partition, record.Offset+1)
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if len(handled) > 0 {
		c.lastCame = time.Now()
	}
	client.MarkCommitRecords(handled...)
	for _, failure := range fetches.Errors() {
		_, lost := errors.AsType[*kgo.ErrDataLoss](failure.Err)
		switch {
		case lost:
			note(cmd, "warning: %v", failure.Err)
		case !errors.Is(failure.Err, ctx.Err()):
			return c.topic.explain(failure.Err)
		case cmd.Context().Err() == nil && c.unread != nil:
			return c.passGaps(cmd.Context(), client)
		}
	}
	return nil
}
