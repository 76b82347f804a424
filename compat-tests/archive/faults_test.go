package archive

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

// TestFaultyStores takes a namespace's records through each server with each driver, behind a proxy
// that gives every kind of request every kind of fault.
func TestFaultyStores(t *testing.T) {
	servers := map[string]harness.S3{"minio": harness.StartMinIO(t).S3(), "seaweedfs": harness.StartSeaweedFS(t)}
	cluster := harness.StartTerrace(t, harness.Nodes(1))
	var stores []*faultyStore
	for server, s3 := range servers {
		for _, driver := range []string{"aws", "minio"} {
			stores = append(stores, newFaultyStore(t, cluster, s3, server+"-"+driver, driver))
		}
	}
	// The steps mostly wait out retries, so the stores take each at once, however few cores there are.
	step := func(name string, do func(*faultyStore)) {
		var running sync.WaitGroup
		for _, f := range stores {
			running.Go(func() { t.Run(name+"/"+f.name, func(t *testing.T) { f.t = t; do(f) }) })
		}
		if running.Wait(); t.Failed() {
			t.FailNow()
		}
	}
	step("offload", (*faultyStore).offloadsThroughFaults)
	cluster.Kill(t) // The tail cache has all the records.
	cluster.Start(t)
	step("outage", (*faultyStore).survivesAnOutage)
	step("read", (*faultyStore).readsThroughFaults)
	step("sweep", (*faultyStore).sweepsOnlyItsOwn)
	step("missing object", (*faultyStore).namesWhatIsMissing)
	step("delete", (*faultyStore).deletesThroughFaults)
}

const faultRecordBytes = 100 << 10

// faultyStore is a store, its prefix in the bucket and its tenant, all of one name.
type faultyStore struct {
	harness.S3
	t               *testing.T
	cluster         *harness.Cluster
	name, namespace string
	proxy           *faultProxy
	client          *kgo.Client
	sent            map[string][]byte // By topic, the values end to end.
}

func newFaultyStore(t *testing.T, cluster *harness.Cluster, s3 harness.S3, name, driver string) *faultyStore {
	f := &faultyStore{S3: s3, t: t, cluster: cluster, name: name, namespace: name + "/prod", proxy: startFaultProxy(t, s3.Endpoint), sent: map[string][]byte{}}
	// A server's first write can take longer than a probe may.
	harness.Eventually(t, "the store to pass its probe", func(ctx context.Context) error {
		_, err := cluster.Nodes[0].CLI("store", "create", name, "--driver", driver, "--endpoint", f.proxy.url, "--url", "s3://"+s3.Bucket+"/"+name).Output(ctx)
		return err
	})
	f.client = harness.Client(t, cluster.Seeds(), cluster.CreateNamespace(t, f.namespace, "offload.store="+name))
	for _, topic := range []string{"large", "small"} {
		harness.CreateTopic(t, f.client, topic, 1, nil)
	}
	return f
}

func (f *faultyStore) send(topic string, count int) {
	f.t.Helper()
	values := make([]byte, count*faultRecordBytes)
	_, _ = rand.NewChaCha8([32]byte{byte(count)}).Read(values) // It never fails.
	var records []*kgo.Record
	for value := range slices.Chunk(values, faultRecordBytes) {
		records = append(records, &kgo.Record{Topic: topic, Value: value})
	}
	harness.Check(f.t, "producing", f.client.ProduceSync(f.t.Context(), records...).FirstErr())
	f.sent[topic] = append(f.sent[topic], values...)
}

func (f *faultyStore) readFrom(topic string, offset int64) {
	f.t.Helper()
	consumer := harness.Client(f.t, f.cluster.Seeds(), f.namespace+"/reader",
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(offset)}}))
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(f.t.Context(), harness.Patience)
	defer cancel()
	var got []byte
	want := f.sent[topic][offset*faultRecordBytes:]
	for len(got) < len(want) {
		fetches := consumer.PollFetches(ctx)
		harness.Check(f.t, "consuming", fetches.Err())
		for record := range fetches.RecordsAll() {
			got = append(got, record.Value...)
		}
	}
	if !bytes.Equal(got, want) {
		f.t.Fatalf("%s does not hold what was sent", topic)
	}
}

// awaitStorageError fetches as a client does, until the broker gives up on the store. It must get no record.
func (f *faultyStore) awaitStorageError(topic string) {
	f.t.Helper()
	topics, err := kadm.NewClient(f.client).ListTopics(f.t.Context(), topic)
	harness.Check(f.t, "describing the topic", err)
	request, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	request.MinBytes, request.MaxWaitMillis, partition.PartitionMaxBytes = 1, 500, 1<<20
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	harness.Eventually(f.t, "a fetch to fail", func(ctx context.Context) error {
		response, err := request.RequestWith(ctx, f.client.Broker(1))
		if err != nil {
			return err
		}
		reply := response.Topics[0].Partitions[0]
		err = kerr.ErrorForCode(reply.ErrorCode)
		if len(reply.RecordBatches) > 0 || err != nil && !kerr.IsRetriable(err) {
			f.t.Fatalf("got %d bytes of records, and %v", len(reply.RecordBatches), err)
		}
		if !errors.Is(err, kerr.KafkaStorageError) {
			return fmt.Errorf("its error code is %d", reply.ErrorCode)
		}
		return nil
	})
}

// keys lists the objects and the unfinished uploads in a directory of the store's prefix.
func (f *faultyStore) keys(dir string) (objects, unfinished []string) {
	f.t.Helper()
	prefix := f.name + "/" + dir
	for object := range f.Client.ListObjectsIter(f.t.Context(), f.Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		harness.Check(f.t, "listing the bucket", object.Err)
		objects = append(objects, object.Key)
	}
	uploads, err := f.Client.ListMultipartUploads(f.t.Context(), f.Bucket, "", "", "", "", 1000)
	harness.Check(f.t, "listing the unfinished uploads", err)
	for _, upload := range uploads.Uploads {
		if strings.HasPrefix(upload.Key, prefix) {
			unfinished = append(unfinished, upload.Key)
		}
	}
	slices.Sort(unfinished)
	return objects, unfinished
}

// logOf returns the key of a topic's first .log.
func (f *faultyStore) logOf(topic string) string {
	f.t.Helper()
	objects, _ := f.keys(f.namespace + "/topics/" + topic + "/")
	i := slices.IndexFunc(objects, func(key string) bool { return strings.HasSuffix(key, ".log") })
	if i < 0 {
		f.t.Fatalf("%s has only %q", topic, objects)
	}
	return objects[i]
}

func (f *faultyStore) wantEveryFault(kinds ...string) {
	f.t.Helper()
	for _, kind := range kinds {
		if !f.proxy.metEveryFault(kind) {
			f.t.Errorf("requests of the kind %q have not met every fault", kind)
		}
	}
}

func (f *faultyStore) offloadsThroughFaults() {
	f.send("large", 90) // Two parts.
	f.send("small", 2)
	// A lost reply to the completion fails the whole upload, and the next begins anew.
	harness.Eventually(f.t, "the offload", func(ctx context.Context) error {
		_, err := f.cluster.Nodes[0].CLI("offload", "run", "--free", f.namespace).Output(ctx)
		return err
	})
	f.wantEveryFault("POST .log uploads", "PUT .log uploadId", "POST .log uploadId", "PUT .log", "PUT .idx", "PUT .json")
}

func (f *faultyStore) survivesAnOutage() {
	f.proxy.setDown(true)
	defer f.proxy.setDown(false)
	f.awaitStorageError("large")
	f.send("large", 3)
	f.readFrom("large", 90)
}

func (f *faultyStore) readsThroughFaults() {
	f.readFrom("large", 0)
	f.wantEveryFault("GET .idx", "GET .log")
}

func (f *faultyStore) sweep(flags ...string) (removed int) {
	f.t.Helper()
	var swept struct{ Removed int }
	harness.Eventually(f.t, "a sweep", func(ctx context.Context) error {
		output, err := f.cluster.Nodes[0].CLI(append([]string{"store", "sweep", f.name, "--older-than", "0", "--output", "json"}, flags...)...).Output(ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal([]byte(output), &swept)
	})
	return swept.Removed
}

func (f *faultyStore) sweepsOnlyItsOwn() {
	topics := f.namespace + "/topics/"
	harness.Eventually(f.t, "what the lost replies left to go", func(context.Context) error {
		f.sweep()
		if objects, unfinished := f.keys(topics); len(objects) != 6 || len(unfinished) > 0 {
			return fmt.Errorf("two segments take %q, and the unfinished %q", objects, unfinished)
		}
		return nil
	})
	// An upload's ID ends as its cluster's does.
	own := strings.Replace(f.logOf("large"), "00000000000000000000.", "00000000000000000777.", 1)
	foreign := own[:len(own)-len("000000000000.log")] + "000000000000.log"
	litter := func(key string) {
		_, err := f.Client.PutObject(f.t.Context(), f.Bucket, key, strings.NewReader("x"), 1, "", "", minio.PutObjectOptions{})
		harness.Check(f.t, "writing "+key, err)
		_, err = f.Client.NewMultipartUpload(f.t.Context(), f.Bucket, key, minio.PutObjectOptions{})
		harness.Check(f.t, "beginning "+key, err)
	}
	litter(foreign)
	litter(f.name + "/" + topics + "notes.log")
	wantObjects, wantUnfinished := f.keys(topics)
	litter(own)
	if dry, wet := f.sweep("--dry-run"), f.sweep(); dry != 2 || wet != 2 {
		f.t.Errorf("a dry run found %d leftovers and a sweep %d, want 2 each", dry, wet)
	}
	if objects, unfinished := f.keys(topics); !slices.Equal(objects, wantObjects) || !slices.Equal(unfinished, wantUnfinished) || len(unfinished) != 2 {
		f.t.Errorf("the sweep left %q, and the unfinished %q", objects, unfinished)
	}
	harness.Check(f.t, "deleting "+foreign, f.Client.RemoveObject(f.t.Context(), f.Bucket, foreign, minio.RemoveObjectOptions{}))
}

func (f *faultyStore) namesWhatIsMissing() {
	key := f.logOf("small")
	harness.Check(f.t, "deleting "+key, f.Client.RemoveObject(f.t.Context(), f.Bucket, key, minio.RemoveObjectOptions{}))
	harness.Eventually(f.t, "the missing object's name", func(context.Context) error {
		if f.awaitStorageError("small"); !strings.Contains(f.cluster.Nodes[0].Log(), strings.TrimPrefix(key, f.name+"/")+" is missing") {
			return fmt.Errorf("the log does not name %s", key)
		}
		return nil
	})
}

func (f *faultyStore) deletesThroughFaults() {
	admin := kadm.NewClient(f.client)
	admin.SetTimeoutMillis(int32(harness.Patience.Milliseconds()))
	var offsets kadm.Offsets
	offsets.AddOffset("large", 0, 90, -1)
	deleted, err := admin.DeleteRecords(f.t.Context(), offsets)
	harness.Check(f.t, "deleting records", errors.Join(err, deleted.Error()))
	_, err = admin.DeleteTopic(f.t.Context(), "small")
	harness.Check(f.t, "deleting a topic", err)
	harness.Eventually(f.t, "the deletes to reach the bucket", func(context.Context) error {
		if objects, _ := f.keys(f.namespace + "/topics/"); len(objects) != 1 {
			return fmt.Errorf("beside the user's notes it has %q", objects)
		}
		return nil
	})
	f.wantEveryFault("DELETE .json", "DELETE .idx", "DELETE .log")
	f.readFrom("large", 90)
}
