// Package signals keeps the recent history of what pages an operator: a bookie's disk, its journal's
// latency, the namespaces' backlog, and the health of the metadata store.
//
// Each node samples itself into a ring of fixed size, and any node gathers the rings. Nothing is
// durable: a node that restarts begins again. A Recorder is safe for concurrent use. The package
// is not offered to other programs.
package signals

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/usage"
)

const (
	sampleEvery = 5 * time.Second
	// maxSamples makes half an hour.
	maxSamples = 360
	// maxLargest is how many namespaces a sample of the backlog names.
	maxLargest = 5
	// patience bounds each measurement, and the wait for another node's samples.
	patience = 2 * time.Second
	// probeKey is read to time the metadata store. Nothing writes it.
	probeKey = "signals/probe"
)

// Sample is one node at one moment.
type Sample struct {
	TimeMs         int64    `json:"time_ms"`
	Disk           *Space   `json:"disk,omitempty" doc:"Left out on a node that is no bookie, or could not measure it"`
	JournalSeconds *float64 `json:"journal_seconds,omitempty" doc:"The 99th percentile of synced writes since the last sample. Left out if there was none"`
	MetaSeconds    *float64 `json:"meta_seconds,omitempty" doc:"The time for one read of the metadata store. Left out if it did not answer"`
}

// Space is a bookie's disk.
type Space struct {
	CapacityBytes int64 `json:"capacity_bytes" doc:"As in the usage report"`
	FreeBytes     int64 `json:"free_bytes" doc:"As in the usage report"`
}

// BacklogSample is what groups and other clusters had yet to take at one moment, in the whole cluster.
type BacklogSample struct {
	TimeMs  int64     `json:"time_ms"`
	Bytes   int64     `json:"bytes"`
	Largest []Waiting `json:"largest,omitempty" doc:"The five namespaces with the most"`
}

// Waiting is one namespace's backlog.
type Waiting struct {
	Namespace string `json:"namespace"`
	Bytes     int64  `json:"bytes"`
}

// Cluster is what a Recorder needs of a *cluster.Cluster.
type Cluster interface {
	Self() cluster.Node
	Nodes() []cluster.NodeStatus
}

// Usage is what a Recorder needs of a *usage.Guard.
type Usage interface {
	Report(ctx context.Context, query usage.Query) (usage.Report, error)
}

// Options is what a Recorder measures, and how it reaches the others.
type Options struct {
	Cluster Cluster
	Store   meta.Store
	Peers   *peer.Server
	Caller  cluster.Caller
	// Bookie and Journal are nil on a node that is no bookie, and Usage on one that is no broker.
	Bookie   func(context.Context) (bookie.Status, error)
	BookieID bookie.ID
	Journal  *Journal
	Usage    Usage
}

// A Recorder is one node's history.
type Recorder struct {
	options Options
	stop    context.CancelFunc
	running sync.WaitGroup

	mu  sync.Mutex
	own recording
}

// A recording is oldest first.
type recording struct {
	Samples []Sample        `json:"samples"`
	Backlog []BacklogSample `json:"backlog"`
}

// New starts to sample, and to answer other nodes.
func New(options Options) *Recorder {
	ctx, stop := context.WithCancel(context.Background())
	r := &Recorder{options: options, stop: stop}
	peer.Handle(options.Peers, methodRecording, func(context.Context, struct{}) (recording, error) { return r.recording(), nil })
	r.running.Go(func() {
		ticker := time.NewTicker(sampleEvery)
		defer ticker.Stop()
		for ctx.Err() == nil {
			r.record(ctx)
			select {
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
	})
	return r
}

// Close waits for the sampling to end.
func (r *Recorder) Close() {
	r.stop()
	r.running.Wait()
}

func (r *Recorder) recording() recording {
	r.mu.Lock()
	defer r.mu.Unlock()
	return recording{slices.Clone(r.own.Samples), slices.Clone(r.own.Backlog)}
}

func (r *Recorder) record(ctx context.Context) {
	nowMs := time.Now().UnixMilli()
	sample := Sample{TimeMs: nowMs, JournalSeconds: r.options.Journal.latency(), MetaSeconds: r.probeMeta(ctx)}
	report, err := r.usage(ctx)
	if err == nil {
		sample.Disk = r.measureDisk(ctx, report)
	}
	backlog := backlogOf(report)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.own.Samples = push(r.own.Samples, sample)
	if backlog.TimeMs = nowMs; err == nil && r.options.Usage != nil {
		r.own.Backlog = push(r.own.Backlog, backlog)
	}
}

func push[T any](ring []T, newest T) []T {
	if len(ring) == maxSamples {
		ring = slices.Delete(ring, 0, 1)
	}
	return append(ring, newest)
}

// usage is empty on a node that is no broker.
func (r *Recorder) usage(ctx context.Context) (usage.Report, error) {
	if r.options.Usage == nil {
		return usage.Report{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return r.options.Usage.Report(ctx, usage.Query{})
}

func (r *Recorder) measureDisk(ctx context.Context, report usage.Report) *Space {
	if r.options.Bookie == nil {
		return nil
	}
	if disk, measured := report.Disk(r.options.BookieID); measured {
		return &Space{CapacityBytes: disk.CapacityBytes, FreeBytes: disk.FreeBytes}
	}
	status, err := r.options.Bookie(ctx)
	if err != nil {
		return nil // It has closed.
	}
	return &Space{CapacityBytes: status.CapacityBytes, FreeBytes: max(status.FreeBytes, 0)}
}

func (r *Recorder) probeMeta(ctx context.Context) *float64 {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	began := time.Now()
	if _, err := r.options.Store.Get(ctx, probeKey); err != nil {
		return nil
	}
	return new(time.Since(began).Seconds())
}

func backlogOf(report usage.Report) (backlog BacklogSample) {
	var all []Waiting
	for _, namespace := range report.Namespaces {
		if backlog.Bytes += namespace.BacklogBytes; namespace.BacklogBytes > 0 {
			all = append(all, Waiting{namespace.Name, namespace.BacklogBytes})
		}
	}
	slices.SortStableFunc(all, func(a, b Waiting) int { return cmp.Compare(b.Bytes, a.Bytes) })
	backlog.Largest = slices.Clone(all[:min(len(all), maxLargest)])
	return backlog
}
