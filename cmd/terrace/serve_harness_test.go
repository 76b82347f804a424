package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/twmb/franz-go/pkg/kgo"
)

// servePatience ends a test that hangs. It measures nothing.
const servePatience = 2 * time.Minute

// served is `terrace serve`, running in the test's process.
type served struct {
	t     *testing.T
	args  []string
	addrs struct{ Kafka, HTTP, Peer string }
	stop  func()

	mu      sync.Mutex
	log     bytes.Buffer
	serving chan struct{}
	exited  chan struct{}
}

// newServed picks the node's directory and addresses, which it keeps when it starts again.
func newServed(t *testing.T, id int, flags ...string) *served {
	s := &served{t: t}
	s.args = append([]string{
		"serve", "--node-id", strconv.Itoa(id), "--data-dir", t.TempDir(), "--memory-limit", "2GiB",
		"--kafka-addr", freePortPair(t), "--http-addr", freePortPair(t), "--peer-addr", freePortPair(t),
	}, flags...)
	t.Cleanup(func() {
		if s.stop != nil {
			s.stop()
		}
		if t.Failed() {
			t.Logf("log of node %d:\n%s", id, s.log.String())
		}
	})
	return s
}

func (s *served) dataDir() string { return s.args[slices.Index(s.args, "--data-dir")+1] }

var nextTestPort = 10_000 + 2*rand.IntN(5_000)

// freePortPair returns an address whose port, and the one below, are free. They lie under the
// ephemeral range, so no outgoing connection takes them meanwhile.
func freePortPair(t *testing.T) string {
	t.Helper()
	free := func(port int) bool {
		l, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
		return err == nil && l.Close() == nil
	}
	for range 1000 {
		if nextTestPort += 2; free(nextTestPort) && free(nextTestPort-1) {
			return fmt.Sprintf("127.0.0.1:%d", nextTestPort)
		}
	}
	t.Fatal("no free ports")
	return ""
}

// Write takes one log line.
func (s *served) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes.Contains(line, []byte(`"message":"serving"`)) && json.Unmarshal(line, &s.addrs) == nil {
		close(s.serving)
	}
	return s.log.Write(line)
}

func startServed(nodes ...*served) {
	for _, s := range nodes {
		ctx, cancel := context.WithCancel(context.Background())
		s.serving, s.exited = make(chan struct{}), make(chan struct{})
		go func() {
			defer close(s.exited)
			if status := run(ctx, s.args, nil, s, s); status != 0 {
				s.t.Errorf("terrace serve exited with status %d", status)
			}
		}()
		s.stop = func() {
			cancel()
			<-s.exited
		}
	}
	for _, s := range nodes {
		select {
		case <-s.serving:
		case <-s.exited:
			s.t.FailNow()
		case <-time.After(servePatience):
			s.t.Fatal("the node did not start")
		}
	}
}

func stopServed(nodes ...*served) {
	var stops sync.WaitGroup
	for _, s := range nodes {
		stops.Go(s.stop)
	}
	stops.Wait()
}

// runOffline runs a command, and returns its output and its errors.
func runOffline(t *testing.T, args ...string) (stdout, stderr string, status int) {
	ctx, cancel := context.WithTimeout(t.Context(), servePatience)
	defer cancel()
	var out, errs bytes.Buffer
	status = run(ctx, args, strings.NewReader(""), &out, &errs)
	return out.String(), errs.String(), status
}

func mustRunOffline(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, status := runOffline(t, args...)
	if status != 0 {
		t.Fatalf("terrace %s: %s", args, stderr)
	}
	return stdout
}

func (s *served) admin(line string) string {
	s.t.Helper()
	return mustRunOffline(s.t, append(strings.Fields(line), "--server", "http://"+s.addrs.HTTP)...)
}

// awaitAdmin repeats a command until it prints something.
func (s *served) awaitAdmin(line, want string) {
	s.t.Helper()
	for deadline := time.Now().Add(servePatience); ; time.Sleep(100 * time.Millisecond) {
		got, _, _ := runOffline(s.t, append(strings.Fields(line), "--server", "http://"+s.addrs.HTTP)...)
		if strings.Contains(got, want) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("terrace %s never printed %q:\n%s", line, want, got)
		}
	}
}

func (s *served) kafka(clientID string, options ...kgo.Opt) (*kgo.Client, context.Context, func()) {
	s.t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.addrs.Kafka), kgo.ClientID(clientID),
		kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(100*time.Millisecond))...)
	if err != nil {
		s.t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), servePatience)
	return client, ctx, func() {
		client.Close()
		cancel()
	}
}

// produce sends lines to the topic orders, and returns them.
func (s *served) produce(clientID string, from, to int) []string {
	s.t.Helper()
	client, ctx, done := s.kafka(clientID, kgo.ProducerBatchMaxBytes(16<<10), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer done()
	var (
		lines   []string
		records []*kgo.Record
	)
	for i := from; i < to; i++ {
		lines = append(lines, fmt.Sprintf("%06d %200s", i, clientID))
		records = append(records, &kgo.Record{Topic: "orders", Key: []byte(strconv.Itoa(i)), Value: []byte(lines[i-from])})
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		s.t.Fatal(err)
	}
	return lines
}

// consume requires a group to get exactly these lines next, and commits.
func (s *served) consume(clientID, group string, want []string) {
	s.t.Helper()
	client, ctx, done := s.kafka(clientID, kgo.ConsumeTopics("orders"), kgo.ConsumerGroup(group), kgo.DisableAutoCommit())
	defer done()
	var got []string
	for len(got) < len(want) && ctx.Err() == nil {
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		s.t.Fatalf("group %s of %s read %d lines that differ from the %d sent", group, clientID, len(got), len(want))
	}
	if err := client.CommitUncommittedOffsets(ctx); err != nil {
		s.t.Fatal(err)
	}
}

// serveBucket starts an S3 server with one bucket, and returns its endpoint.
func serveBucket(t *testing.T, bucket string) string {
	t.Setenv("AWS_ACCESS_KEY_ID", "test")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "testsecret")
	t.Setenv("AWS_REGION", "us-east-1")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	backend := s3mem.New()
	if err := backend.CreateBucket(bucket); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(gofakes3.New(backend).Server())
	t.Cleanup(server.Close)
	return server.URL
}
