package kafkaproto

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

const testHeartbeatInterval = 50 * time.Millisecond

// A testCluster is brokers on real lower packages, with one bookie whose disk can be held up.
type testCluster struct {
	*partitiontest.Cluster
	disk        *gatedDisk
	memoryBytes int64
	// inMemory puts listeners on the cluster's own network, where testing/synctest owns time.
	inMemory bool
	// configure, if set, adds to the options of each broker.
	configure func(*testBroker, *Options)
	pool      string // Of the brokers that are added from then on.
}

type testBroker struct {
	*partitiontest.Broker
	cluster *testCluster
	server  *Server
	addr    string // Of the default listener.
}

func newTestCluster(t testing.TB) *testCluster {
	t.Helper()
	c := &testCluster{Cluster: partitiontest.NewCluster(t, 1), disk: &gatedDisk{}}
	c.Wrap = func(s bookie.Service) bookie.Service { return gatedBookie{s, c.disk} }
	return c
}

// newTestBroker starts a lone broker on loopback.
func newTestBroker(t testing.TB) *testBroker {
	t.Helper()
	return newTestCluster(t).add(t, 1)
}

// inBubble runs a test in which time passes only when everything waits.
func inBubble(t *testing.T, test func(*testing.T, *testCluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := newTestCluster(t)
		c.inMemory = true
		test(t, c)
	})
}

// add starts a broker with the default listener and any others.
func (c *testCluster) add(t testing.TB, id cluster.NodeID, more ...string) *testBroker {
	t.Helper()
	self, listeners := clustertest.Broker(id), map[string]net.Listener{}
	self.Pool = c.pool
	for _, name := range append(more, cluster.DefaultListener) {
		if c.inMemory {
			self.Listeners[name] = name + "." + self.Listeners[cluster.DefaultListener]
			listeners[name] = c.Network.Listen(self.Listeners[name])
			continue
		}
		l, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		self.Listeners[name], listeners[name] = l.Addr().String(), l
	}
	b := &testBroker{Broker: c.AddBroker(self), cluster: c, addr: self.Listeners[cluster.DefaultListener]}
	opts := Options{Tenancy: b.Tenancy, Cluster: b.Cluster, Partitions: b.Partitions, MemoryBytes: c.memoryBytes}
	groupConfigs, err := groupconfig.Open(t.Context(), groupconfig.Options{Store: b.Store, Tenancy: b.Tenancy})
	check(t, err)
	t.Cleanup(groupConfigs.Close)
	opts.Groups = groups.New(groups.Options{
		Cluster: b.Cluster, Partitions: b.Partitions, Tenancy: b.Tenancy, Configs: groupConfigs, HeartbeatInterval: testHeartbeatInterval,
	})
	t.Cleanup(opts.Groups.Close)
	opts.Transactions = txn.New(txn.Options{
		Cluster: b.Cluster, Partitions: b.Partitions, Groups: opts.Groups, Peers: b.Node.Server, Caller: b.Node.Caller,
	})
	t.Cleanup(opts.Transactions.Close)
	if c.configure != nil {
		c.configure(b, &opts)
	}
	opts.Shares = shares.New(shares.Options{
		Cluster: b.Cluster, Partitions: b.Partitions, Configs: groupConfigs, Quotas: opts.Quotas, Peers: b.Node.Server, Caller: b.Node.Caller,
	})
	t.Cleanup(opts.Shares.Close)
	opts.Groups.SetShareStates(opts.Shares)
	b.server = NewServer(opts)

	var serving sync.WaitGroup
	for name, l := range listeners {
		serving.Go(func() {
			if err := b.server.Serve(name, l); err != nil {
				t.Errorf("Serve: %v", err)
			}
		})
	}
	t.Cleanup(func() {
		c.disk.releaseAdds()
		b.server.Close()
		serving.Wait()
		opts.Shares.Close() // Its reads hold memory for replies.
		m := b.server.memory
		for _, p := range []*pool{&m.produce, &m.largeProduce, &m.requests, &m.replies, &m.sessions, &m.waitingReplies} {
			if used := p.usedBytes(); used != 0 {
				t.Errorf("a pool still counts %d bytes after Close", used)
			}
		}
	})
	c.Sync()
	return b
}

// namespace creates one, and its tenant if need be.
func (b *testBroker) namespace(t testing.TB, path string, policies map[string]string) *tenancy.Namespace {
	t.Helper()
	scope, err := tenancy.ParseNamespace(path)
	check(t, err)
	if err := b.Tenancy.CreateTenant(t.Context(), scope.Tenant, nil); !errors.Is(err, tenancy.ErrConflict) {
		check(t, err)
	}
	namespace, err := b.Tenancy.CreateNamespace(t.Context(), path, policies)
	check(t, err)
	return namespace
}

// A gatedDisk decides when the bookie sees adds and reads.
type gatedDisk struct {
	mu      sync.Mutex
	holding bool
	held    []func()
	onRead  func(context.Context, bookie.ReadRequest) error
}

func (d *gatedDisk) holdAdds() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holding = true
}

func (d *gatedDisk) heldAdds() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.held)
}

func (d *gatedDisk) releaseAdds() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, add := range d.held {
		add()
	}
	d.holding, d.held = false, nil
}

func (d *gatedDisk) beforeReads(hook func(context.Context, bookie.ReadRequest) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.onRead = hook
}

type gatedBookie struct {
	bookie.Service
	disk *gatedDisk
}

func (b gatedBookie) Add(request bookie.AddRequest, done bookie.AddObserver) {
	b.disk.mu.Lock()
	defer b.disk.mu.Unlock()
	if b.disk.holding {
		b.disk.held = append(b.disk.held, func() { b.Service.Add(request, done) })
		return
	}
	b.Service.Add(request, done)
}

func (b gatedBookie) Read(ctx context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
	b.disk.mu.Lock()
	hook := b.disk.onRead
	b.disk.mu.Unlock()
	if hook != nil {
		if err := hook(ctx, request); err != nil {
			return bookie.ReadResult{}, err
		}
	}
	return b.Service.Read(ctx, request)
}

// A rawClient speaks kmsg over one connection, in exactly the versions that it is given.
type rawClient struct {
	t        testing.TB
	socket   net.Conn
	clientID string
	sent     int32
	awaited  []awaitedReply
}

type awaitedReply struct {
	correlationID int32
	response      kmsg.Response
}

func (b *testBroker) dial(t testing.TB, clientID string) *rawClient {
	t.Helper()
	return b.dialListener(t, cluster.DefaultListener, clientID)
}

func (b *testBroker) dialListener(t testing.TB, listener, clientID string) *rawClient {
	t.Helper()
	dial := func(ctx context.Context, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	}
	if b.cluster.inMemory {
		dial = b.cluster.Network.Dial
	}
	socket, err := dial(t.Context(), b.Cluster.Self().Listeners[listener])
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	// This only turns a hang into a failure.
	if b.cluster.inMemory {
		check(t, socket.SetDeadline(time.Now().Add(2*idleTimeout)))
	} else {
		check(t, socket.SetDeadline(time.Now().Add(2*time.Minute)))
	}
	return &rawClient{t: t, socket: socket, clientID: clientID}
}

// frame encodes a request, and expects its reply unless it has none.
func (c *rawClient) frame(req kmsg.Request) []byte {
	c.sent++
	if produce, ok := req.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
		c.awaited = append(c.awaited, awaitedReply{c.sent, req.ResponseKind()})
	}
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(c.clientID)).AppendRequest(nil, req, c.sent)
}

func (c *rawClient) write(data []byte) {
	c.t.Helper()
	_, err := c.socket.Write(data)
	check(c.t, err)
}

// send writes requests all at once.
func (c *rawClient) send(requests ...kmsg.Request) {
	c.t.Helper()
	var frames []byte
	for _, req := range requests {
		frames = append(frames, c.frame(req)...)
	}
	c.write(frames)
}

func (c *rawClient) readFrame() []byte {
	c.t.Helper()
	var size [sizeBytes]byte
	_, err := io.ReadFull(c.socket, size[:])
	check(c.t, err)
	frame := make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err = io.ReadFull(c.socket, frame)
	check(c.t, err)
	return frame
}

// receive reads the reply to the oldest request that has had none.
func receive[Response kmsg.Response](c *rawClient) Response {
	c.t.Helper()
	awaited, frame := c.awaited[0], c.readFrame()
	c.awaited = c.awaited[1:]
	equal(c.t, "correlation ID", int32(binary.BigEndian.Uint32(frame)), awaited.correlationID)
	body := frame[4:]
	if awaited.response.IsFlexible() && awaited.response.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	check(c.t, awaited.response.ReadFrom(body))
	equal(c.t, "size of the reply", len(body), len(awaited.response.AppendTo(nil)))
	return awaited.response.(Response)
}

func call[Response kmsg.Response](c *rawClient, req kmsg.Request) Response {
	c.t.Helper()
	c.send(req)
	return receive[Response](c)
}

// wantClosed waits for the server to close the connection with nothing more said.
func (c *rawClient) wantClosed() {
	c.t.Helper()
	if n, err := c.socket.Read(make([]byte, 1)); n > 0 || isTimeout(err) {
		c.t.Fatalf("the connection is open: read %d bytes, error %v", n, err)
	}
}

// wantAlive has a request answered.
func (c *rawClient) wantAlive() {
	c.t.Helper()
	wantCode(c.t, call[*kmsg.ApiVersionsResponse](c, kmsg.NewPtrApiVersionsRequest()).ErrorCode, nil)
}

// A testTopic is known by name and ID, so that requests of any version can name it.
type testTopic struct {
	name string
	id   [16]byte
}

func createRequest(name string, partitions int32, configs ...string) *kmsg.CreateTopicsRequest {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for i := 0; i < len(configs); i += 2 {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: configs[i], Value: &configs[i+1]})
	}
	return &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
}

// createTopic takes configs as names and values in turn.
func (c *rawClient) createTopic(name string, partitions int32, configs ...string) testTopic {
	c.t.Helper()
	reply := call[*kmsg.CreateTopicsResponse](c, createRequest(name, partitions, configs...)).Topics[0]
	wantCode(c.t, reply.ErrorCode, nil)
	return testTopic{name, reply.TopicID}
}

func batchOf(values ...string) recordbatch.Batch {
	return batchWith(recordbatch.BuildOptions{}, values...)
}

func batchWith(options recordbatch.BuildOptions, values ...string) recordbatch.Batch {
	records := make([]recordbatch.Record, len(values))
	for i, value := range values {
		records[i] = recordbatch.Record{Timestamp: time.Now().UnixMilli(), Value: []byte(value)}
	}
	return recordbatch.Build(records, options)
}

func produceRequest(topic testTopic, index int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic.name, TopicID: topic.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: batch}},
	}}}
}

func (c *rawClient) tryProduce(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return call[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0]
}

// produce sends one batch, and returns its offset.
func (c *rawClient) produce(topic testTopic, index int32, values ...string) int64 {
	c.t.Helper()
	reply := c.tryProduce(produceRequest(topic, index, batchOf(values...)))
	wantCode(c.t, reply.ErrorCode, nil)
	return reply.BaseOffset
}

// fetchRequest asks, with no session, for partitions 0, 1 and so on at the given offsets.
func fetchRequest(topic testTopic, offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxWaitMillis, req.MinBytes = 12, 30_000, 1
	wanted := kmsg.FetchRequestTopic{Topic: topic.name, TopicID: topic.id}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 1<<20
		wanted.Partitions = append(wanted.Partitions, p)
	}
	if len(offsets) > 0 {
		req.Topics = append(req.Topics, wanted)
	}
	return req
}

func (c *rawClient) fetchOne(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	return call[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0]
}

func valuesIn(t testing.TB, data []byte) (values []string) {
	t.Helper()
	for len(data) > 0 {
		batch, rest, err := recordbatch.Parse(data)
		check(t, err)
		for record, err := range batch.Records() {
			check(t, err)
			values = append(values, string(record.Value))
		}
		data = rest
	}
	return values
}

func listOffsetsRequest(topic string, index int32, timeMs int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: 11, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: index, CurrentLeaderEpoch: noEpoch, Timestamp: timeMs}},
	}}}
}

func (c *rawClient) listOffset(topic string, index int32, timeMs int64) kmsg.ListOffsetsResponseTopicPartition {
	c.t.Helper()
	return call[*kmsg.ListOffsetsResponse](c, listOffsetsRequest(topic, index, timeMs)).Topics[0].Partitions[0]
}

// metadataRequest asks for all topics if it names none.
func metadataRequest(names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Version: 13}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func (c *rawClient) metadata(names ...string) *kmsg.MetadataResponse {
	c.t.Helper()
	return call[*kmsg.MetadataResponse](c, metadataRequest(names...))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantCode(t testing.TB, got int16, want *kerr.Error) {
	t.Helper()
	if kerr.TypedErrorForCode(got) != want {
		t.Fatalf("got error %v, want %v", kerr.ErrorForCode(got), want)
	}
}

// servedVersions lists the versions that the table serves of an API.
func servedVersions(key kmsg.Key) (versions []int16) {
	for _, a := range apiTable() {
		for version := a.minVersion; a.key == key && version <= a.maxVersion; version++ {
			versions = append(versions, version)
		}
	}
	return versions
}
