package main

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

const (
	coldNamespace = "history/bench"
	// uncacheableBytes is over three times what the nodes' cold caches hold together.
	uncacheableBytes = 2 << 30
	catchUpRate      = 500
	s3Delay          = 30 * time.Millisecond
	// A plain download reads ranges of downloadRangeBytes, downloadWorkers at a time, and discards them.
	downloadRangeBytes = 8 << 20
	downloadWorkers    = 8

	hotMegabytes      = "from bookies, MB/s"
	downloadMegabytes = "plain download, MB/s"
	replayMegabytes   = "replay, MB/s"
	ofHot             = "x from bookies"
	ofDownload        = "x plain download"
	ofUndelayed       = "x with no delay"
	firstRecord       = "first record, ms"
)

// coldData is a topic that only MinIO holds. All the workloads here share it.
type coldData struct {
	*load.Stored
	cluster *harness.Cluster
	s3      *harness.MinIO
	// The speeds of its replays in MB/s: while the bookies held it, and since, with no delay.
	hot, cold rounds
}

// loadColdData fills the topic and replays it from the bookies, before it leaves them for good.
func (b *bench) loadColdData(t harness.T) {
	if b.coldData != nil {
		return
	}
	d := &coldData{cluster: b.clusters[terrace].(*harness.Cluster), s3: harness.StartMinIO(t)}
	b.coldData = d
	d.s3.CreateStore(t, d.cluster, "cold", "minio")
	target := load.Target{Seeds: d.cluster.Seeds(), Topic: "history", Partitions: b.coldPartitions}
	target.ClientID = d.cluster.CreateNamespace(t, coldNamespace)
	harness.Within(t, "filling a topic", func(t harness.T) {
		harness.CreateTopic(t, harness.Client(t, target.Seeds, target.ClientID), target.Topic, target.Partitions, nil)
		var err error
		d.Stored, err = load.Fill(t.Context(), target, b.coldBytes)
		harness.Check(t, "producing", err)
	})
	b.emptyCaches(t) // Of the tails that were just written.
	for round := range b.rounds {
		d.hot = append(d.hot, b.replay(t)[megabytes])
		t.Logf("replay from bookies, round %d: %s MB/s", round+1, number(d.hot[round]))
	}
	d.cluster.SetPolicies(t, coldNamespace, "offload.store=cold")
	// Not through Admin, whose patience is for commands that move no data.
	_, err := d.cluster.Nodes[0].CLI("offload", "run", "--free", coldNamespace).Output(t.Context())
	harness.Check(t, "offloading", err)
}

// emptyCaches restarts the nodes, which leaves them no block, no index and no connection to the store.
func (b *bench) emptyCaches(t harness.T) {
	d := b.coldData
	d.cluster.Kill(t)
	d.cluster.Start(t)
	client := harness.Client(t, d.Seeds, d.ClientID)
	defer client.Close()
	harness.Eventually(t, "the partitions to load", func(ctx context.Context) error {
		ends, err := kadm.NewClient(client).ListEndOffsets(ctx, d.Topic)
		return errors.Join(err, ends.Error())
	})
	b.settle(t, workload{partitions: d.Partitions})
}

// evictStart makes sure that no cache has the topic's first records. A replay of a large topic has evicted them itself,
// and a restart would only add the cost of a new process's first use of its memory.
func (b *bench) evictStart(t harness.T) {
	if b.coldBytes < uncacheableBytes {
		b.emptyCaches(t)
	}
}

func (b *bench) replay(t harness.T) figures {
	b.evictStart(t)
	before := usageOf(t, b.coldData.cluster.Processes())
	replayed, err := b.coldData.Replay(t.Context(), 0)
	harness.Check(t, "replaying", err)
	after := usageOf(t, b.coldData.cluster.Processes())
	return figures{
		megabytes: replayed.BytesPerSecond / 1e6, firstRecord: replayed.First.Seconds() * 1000,
		cpuPerGB: (after.cpuSeconds - before.cpuSeconds) / (float64(b.coldBytes) / 1e9), resident: after.residentMiB,
	}
}

// coldSpeed is the median so far, in MB/s. It measures one if the cold workload was not chosen.
func (b *bench) coldSpeed(t harness.T) float64 {
	if d := b.coldData; len(d.cold) == 0 {
		d.cold = append(d.cold, b.replay(t)[megabytes])
	}
	return b.coldData.cold.median()
}

func (b *bench) cold(t harness.T, _ workload) figures {
	d, measured := b.coldData, b.replay(t)
	d.cold = append(d.cold, measured[megabytes])
	measured[hotMegabytes], measured[downloadMegabytes] = d.hot[len(d.cold)-1], d.download(t)/1e6
	measured[ofHot], measured[ofDownload] = measured[megabytes]/d.hot.median(), measured[megabytes]/measured[downloadMegabytes]
	return measured
}

// download reads the topic's .log objects, and returns the bytes a second.
func (d *coldData) download(t harness.T) float64 {
	s3, objects := d.s3.S3(), d.s3.Objects(t, coldNamespace, ".log")
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(downloadWorkers)
	began, total := time.Now(), int64(0)
	for _, object := range objects {
		total += object.Size
		for from := int64(0); from < object.Size; from += downloadRangeBytes {
			group.Go(func() error {
				return downloadRange(ctx, s3, object.Key, from, min(downloadRangeBytes, object.Size-from))
			})
		}
	}
	harness.Check(t, "downloading", group.Wait())
	return float64(total) / time.Since(began).Seconds()
}

func downloadRange(ctx context.Context, s3 harness.S3, key string, from, length int64) error {
	var options minio.GetObjectOptions
	if err := options.SetRange(from, from+length-1); err != nil {
		return err
	}
	body, _, _, err := s3.Client.GetObject(ctx, s3.Bucket, key, options)
	if err != nil {
		return err
	}
	defer body.Close()
	// Discard's own ReadFrom would read 8 KiB at a time, and so flatter Terrace.
	n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, body, make([]byte, 256<<10))
	if err == nil && n != length {
		err = io.ErrUnexpectedEOF
	}
	return err
}

// catchUp measures latency alone, and then while the cold topic is replayed over and over at half its speed.
func (b *bench) catchUp(t harness.T, w workload) figures {
	pace := b.coldSpeed(t) * 1e6 / 2
	b.evictStart(t)
	w.steady = latency(catchUpRate)
	alone := b.steady(t, w, terrace, b.round)

	var speeds rounds
	w.steady = func(ctx context.Context, target load.Target, timing load.Timing) (figures, error) {
		stop, err := startReplayer(ctx, replayOrder{b.coldData.Stored, pace})
		if err != nil {
			return nil, err
		}
		measured, err := latency(catchUpRate)(ctx, target, timing)
		var replayErr error
		speeds, replayErr = stop()
		return measured, errors.Join(err, replayErr)
	}
	beside := b.steady(t, w, terrace, b.round)
	beside[replayMegabytes], beside[tailAlone], beside[tailRatio] = speeds.median(), alone[tail], beside[tail]/alone[tail]
	return beside
}

// delayS3 comes last, since the delay stays.
func (b *bench) delayS3(t harness.T) {
	b.loadColdData(t)
	b.coldSpeed(t)
	b.coldData.s3.Delay(t, s3Delay)
}

func (b *bench) delayedCold(t harness.T, _ workload) figures {
	b.emptyCaches(t) // The first record then needs a connection and an index too.
	measured := b.replay(t)
	measured[ofUndelayed] = measured[megabytes] / b.coldSpeed(t)
	return measured
}
