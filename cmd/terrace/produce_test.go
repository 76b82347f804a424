package main

import (
	"bytes"
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// terminal types commands at one node.
type terminal struct{ *served }

func (c terminal) run(stdin, line string) (stdout, stderr string, status int) {
	ctx, cancel := context.WithTimeout(c.t.Context(), servePatience)
	defer cancel()
	var out, errs bytes.Buffer
	status = run(ctx, strings.Fields(line), strings.NewReader(stdin), &out, &errs)
	return out.String(), errs.String(), status
}

func (c terminal) pipe(stdin, line string) string {
	c.t.Helper()
	stdout, stderr, status := c.run(stdin, line)
	if status != 0 {
		c.t.Fatalf("terrace %s: %s", line, stderr)
	}
	return stdout
}

func (c terminal) prints(line, want string) {
	c.t.Helper()
	if got := c.pipe("", line); got != want {
		c.t.Errorf("terrace %s printed %q, want %q", line, got, want)
	}
}

func (c terminal) refuses(stdin, line, want string) {
	c.t.Helper()
	if _, stderr, status := c.run(stdin, line); status != 1 || !strings.Contains(stderr, want) {
		c.t.Errorf("terrace %s: exit status %d, and no %q in %q", line, status, want, stderr)
	}
}

// TestFirstTry shares one node between the commands that need a real one.
func TestFirstTry(t *testing.T) {
	s := newServed(t, 1)
	startServed(s)
	t.Setenv(serverVariable, "http://"+s.addrs.HTTP)
	t.Setenv(variableOf(brokersFlag), s.addrs.Kafka)
	s.admin("tenant create acme")
	s.admin("namespace create acme/prod offload.store=local")
	for _, part := range []func(terminal){
		checkStarts, checkProduceTimeout, checkBinaryRecords, checkGroups, checkTransactions, checkEmptyEnds, checkKafkaMistakes, checkCompletion, checkJSONEverywhere,
	} {
		part(terminal{s})
	}
}

func checkStarts(c terminal) {
	const consume = "consume acme/prod/orders "
	c.pipe("\ufeffa:1\r\n\r\nb:2:3\r\n", "produce ACME/prod/orders -K : -H till=7=8")
	later := time.Now().Add(time.Minute).UTC()
	c.pipe(`{"key": "c", "value": {"n": 4}, "timestamp": `+strconv.FormatInt(later.UnixMilli(), 10)+`}`, "produce acme/prod/orders --input json")
	c.prints("produce acme/prod/orders 5 --key d", "wrote 1 record (2 B) to acme/prod/orders\n")
	c.prints(consume, "1\n2:3\n{\"n\": 4}\n5\n")
	c.prints(consume+`--count 2 --format %o/%k/%h{%k>%v};`, "0/a/till>7=8;1/b/till>7=8;")
	c.prints(consume+"--offset 3", "5\n")
	c.prints(consume+"--offset 4", "")
	c.prints(consume+"--offset -2 --format %k", "cd")
	c.prints(consume+"--offset -99 --follow -n 1", "1\n")
	c.prints(consume+"--format %k --from-time "+later.Format(time.RFC3339), "cd")
	c.prints(consume+"--format %k --from-time 24h", "abcd")
	c.prints(consume+"--format %k --from-time 7d", "abcd")
	c.prints(consume+"--from-time 2200-01-01", "")

	c.admin("namespace create acme/wide topics.partitions=3")
	c.pipe("", "produce acme/wide/orders -p 2 two")
	c.prints("consume acme/wide/orders --format %p%v", "2two")
	c.prints("consume acme/wide/orders -p 1", "")
	c.prints("consume acme/wide/orders -p -1", "two\n")
	c.prints("consume orders --client-id acme/wide/mine", "two\n")
}

func checkProduceTimeout(c terminal) {
	const old = `{"value": "old", "timestamp": 1700000000000}`
	c.admin("namespace create acme/halted retention.time=unlimited")
	c.pipe(old, "produce acme/halted/orders --input json --timeout 1d")
	c.prints("consume acme/halted/orders --format %v@%d", "old@1700000000000")

	c.admin("namespace pause acme/halted")
	ahead := `{"value": "v", "timestamp": ` + strconv.FormatInt(time.Now().Add(30*time.Minute).UnixMilli(), 10) + `}`
	c.refuses(ahead, "produce acme/halted/orders --input json --timeout 3s", "no record was acknowledged for 3s")
}

func checkBinaryRecords(c terminal) {
	const blob = "\ufeff\x00\xff\r\n\x1b[2J\n"
	c.pipe(blob, "produce acme/prod/blobs --input whole")
	c.prints("consume acme/prod/blobs --format %v", blob)
	c.pipe(`{"key_base64": "/w==", "value": null, "headers": [{"key": "h", "value": null}, {"key": "h", "value": "\u202e"}]}`+"\n"+
		`{"key": "", "value": ""}`, "produce acme/prod/blobs --input json")
	lines := c.pipe("", "consume acme/prod/blobs -o json")
	for _, want := range []string{`"key":null,"value_base64":`, `"key_base64":"/w==","value":null`, `"value":"\u202e"`, `"key":"","value":""`} {
		if !strings.Contains(lines, want) {
			c.t.Errorf("no %s in %s", want, lines)
		}
	}
	c.pipe(lines, "produce acme/prod/copy --input json")
	c.prints("consume acme/prod/copy -o json", strings.ReplaceAll(lines, `"blobs"`, `"copy"`))
	if got := printableLines("a\tb\x1b\r\n\xff"); got != "a\tb\\x1b\\r\n\\xff" {
		c.t.Errorf("a terminal gets %q", got)
	}
}

func checkGroups(c terminal) {
	const member = "consume acme/prod/orders --group billing --offset 1 --format %k --count 1"
	c.prints(member, "b")
	c.prints(member, "c")
	for line, want := range map[string]string{"group lag acme/prod": "billing classic Empty 0 1 1", "group lag acme/prod billing": "orders 0 3 4 1"} {
		if got := c.pipe("", line); !strings.Contains(words(got), want) {
			c.t.Errorf("terrace %s has no %q:\n%s", line, want, got)
		}
	}
	c.refuses("", "group lag acme/prod nobody", "has no group")
}

func checkTransactions(c terminal) {
	c.pipe("", "produce acme/prod/payments plain")
	client, ctx, done := c.kafka("acme/prod/till", kgo.TransactionalID("till"), kgo.DefaultProduceTopic("payments"))
	defer done()
	for _, commit := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		err := client.BeginTransaction()
		if err == nil {
			err = client.ProduceSync(ctx, kgo.StringRecord(when(bool(commit), "paid"))).FirstErr()
		}
		if err != nil || client.EndTransaction(ctx, commit) != nil {
			c.t.Fatal("a transaction failed: ", err)
		}
	}
	c.prints("consume acme/prod/payments --follow --count 2", "plain\npaid\n")
	c.prints("consume acme/prod/payments", "plain\npaid\n")
}

// checkEmptyEnds reads topics whose last offsets hold nothing that a client returns.
func checkEmptyEnds(c terminal) {
	client, ctx, done := c.kafka("acme/prod/app")
	defer done()
	_, err := kadm.NewClient(client).CreateTopic(ctx, 1, -1, map[string]*string{
		"cleanup.policy": new("compact"), "min.cleanable.dirty.ratio": new("0"), "delete.retention.ms": new("0"),
	}, "stock")
	mustSucceed(c.t, err)
	c.refuses("", "produce acme/prod/stock keyless", "a compacted topic needs a key")
	c.pipe(`{"key": "a", "value": "1"}`+"\n"+`{"key": "b", "value": null}`, "produce acme/prod/stock --input json")
	c.admin("offload run acme/prod/stock") // It seals the ledger.
	awaitTrue(c.t, "the tombstone to go", func() bool { return c.pipe("", "consume acme/prod/stock --format %k") == "a" })

	// The abort's marker lies behind a transaction that stays open.
	c.pipe("", "produce acme/prod/refunds plain")
	var writers []*kgo.Client
	for _, id := range []string{"aborted", "open"} {
		writer, _, done := c.kafka("acme/prod/till", kgo.TransactionalID(id), kgo.DefaultProduceTopic("refunds"))
		defer done()
		mustSucceed(c.t, writer.BeginTransaction())
		mustSucceed(c.t, writer.ProduceSync(ctx, kgo.StringRecord(id)).FirstErr())
		writers = append(writers, writer)
	}
	mustSucceed(c.t, writers[0].EndTransaction(ctx, kgo.TryAbort))
	c.prints("consume acme/prod/refunds", "plain\n")
	mustSucceed(c.t, writers[1].EndTransaction(ctx, kgo.TryAbort))
}

func checkKafkaMistakes(c terminal) {
	for line, want := range map[string]string{
		"consume acme/prod/nope":                        "there is no topic nope",
		"consume acme/nope/orders":                      "terrace route test acme/nope/terrace-cli",
		"consume acme/prod":                             "write acme/prod/orders",
		"consume acme/prod/orders -p -2":                "number, or -1",
		"consume acme/prod/orders -p 1":                 "its last is 0",
		"consume acme/prod/orders --offset 5":           "past the end",
		"consume acme/prod/orders --from-time soon":     "is not a time",
		"consume acme/prod/orders -n 0":                 "at least 1",
		"consume acme/prod/orders --format %v -o json":  "either --format or",
		"consume acme/prod/orders --client-id x":        "either that or --client-id",
		"consume orders --brokers " + freePortPair(c.t): "start a node with `terrace serve`",
		"produce acme/prod/a+b x":                       "a topic's name has",
		"produce acme/prod/orders x -H novalue":         "NAME=VALUE",
		"produce acme/prod/orders x --input whole":      "neither a VALUE",
	} {
		c.refuses("", line, want)
	}
	c.refuses("a:1\nb\nc:3\n", "produce acme/prod/half -K :", "line 2: no \":\" ends its key\n  written before that: 1")
	c.prints("consume acme/prod/half", "1\n")
	c.refuses(`{"amount": 5}`, "produce acme/prod/half --input json", "--input lines to send JSON")
	c.refuses(strings.Repeat("x", 2000), "produce acme/prod/half --max-batch 1KiB", "line 1: it is too large")
	c.refuses("", "produce acme/prod/half --max-batch 1KiB "+strings.Repeat("x", 2000), "raise --max-batch")
}

func checkCompletion(c terminal) {
	original := completionTimeout
	defer func() { completionTimeout = original }()
	completionTimeout = servePatience
	for typed, want := range map[string]string{
		"tenant get a":                 "acme :4",
		"tenant create a":              ":4",
		"namespace create a":           "acme/ :6",
		"namespace set acme/p":         "acme/prod :4",
		"archive cat data":             ":0",
		"consume acme/w":               "acme/wide/ :6",
		"produce acme/prod/or":         "acme/prod/orders :4",
		"topic describe acme/prod/pay": "acme/prod/payments :4",
		"route add --prefix x acme/w":  "acme/wide :4",
		"group lag acme/prod b":        "billing :4",
		"store get l":                  "local :4",
		"meta remove 1":                "1 :4",
		"tenant list --output j":       "table json :4",
		"completion z":                 "zsh :4",
	} {
		if got := words(c.pipe("", "__complete "+typed)); got != want {
			c.t.Errorf("%q completes to %q, want %q", typed, got, want)
		}
	}
	if got := c.pipe("", "__complete namespace set acme/prod r"); !strings.Contains(got, "\nretention.time=\n") {
		c.t.Errorf("a policy completes to %q", got)
	}
	c.prints("__complete tenant get --server "+freePortPair(c.t)+" a", ":4\n")
}
