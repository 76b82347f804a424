package signals

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/terrace/terrace/internal/cluster"
)

const methodRecording = "signals.recording.v1"

// History is the last half hour of a cluster, oldest first.
type History struct {
	EverySeconds float64         `json:"every_seconds" doc:"The time between samples"`
	Nodes        []NodeHistory   `json:"nodes"`
	Backlog      []BacklogSample `json:"backlog"`
}

// NodeHistory is what one node has sampled since it started.
type NodeHistory struct {
	Node    int32    `json:"node"`
	Meta    bool     `json:"meta" doc:"It has the role meta"`
	Error   string   `json:"error,omitempty" doc:"Why its samples are missing"`
	Samples []Sample `json:"samples"`
}

// Gather asks every running node for its samples. It needs no metadata store, and names the nodes
// that do not answer.
func (r *Recorder) Gather(ctx context.Context) History {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	nodes := r.options.Cluster.Nodes()
	history := History{EverySeconds: sampleEvery.Seconds(), Nodes: make([]NodeHistory, len(nodes)), Backlog: []BacklogSample{}}
	recordings := make([]recording, len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		asking.Go(func() {
			var err error
			recordings[i], err = r.ask(ctx, node)
			history.Nodes[i] = NodeHistory{Node: node.ID, Meta: node.Roles.Meta, Samples: append([]Sample{}, recordings[i].Samples...)}
			if err != nil {
				history.Nodes[i].Error = err.Error()
			}
		})
	}
	asking.Wait()
	// Every broker samples the same backlog. The one that has run longest has the most of it.
	for _, recorded := range slices.Backward(recordings) {
		if len(recorded.Backlog) >= max(len(history.Backlog), 1) {
			history.Backlog = recorded.Backlog
		}
	}
	return history
}

func (r *Recorder) ask(ctx context.Context, node cluster.NodeStatus) (recorded recording, err error) {
	switch {
	case node.ID == r.options.Cluster.Self().ID:
		return r.recording(), nil
	case node.State != cluster.NodeLive && node.State != cluster.NodeLeaving:
		return recorded, fmt.Errorf("it is %s", node.State)
	}
	if err := r.options.Caller.Call(ctx, node.PeerAddr, methodRecording, struct{}{}, &recorded); err != nil {
		return recording{}, fmt.Errorf("it does not answer: %w", err)
	}
	return recorded, nil
}
