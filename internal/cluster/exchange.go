package cluster

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/peer"
)

const (
	// reportLifetime is how long a report stands while its broker is listed but not heard.
	reportLifetime = 5 * time.Second
	postTimeout    = 2 * time.Second
)

// An Exchange carries one kind of report from each broker to all the others, without etcd. Only
// the latest counts: one that is lost or overtaken is not sent again, so a broker posts about once
// a second, and whenever it has news. A report travels as JSON, of at most 4 MiB.
type Exchange[Report any] struct {
	cluster *Cluster
	method  string

	ctx     context.Context
	stop    context.CancelFunc
	sending sync.WaitGroup

	mu     sync.Mutex
	latest posting[json.RawMessage] // This broker's.
	busy   map[NodeID]bool          // Those to whom a report is on its way.
	heard  map[NodeID]heardReport[Report]
}

type posting[Report any] struct {
	From   claimRecord `json:"from"`
	Number uint64      `json:"number"` // Rises with each report of one process.
	Report Report      `json:"report"`
}

type heardReport[Report any] struct {
	posting[Report]
	at time.Time
}

// NewExchange starts to take reports. The name is that of a peer method, and holds the version of
// the report's format, as in "quota.report.v1".
func NewExchange[Report any](c *Cluster, server *peer.Server, name string) *Exchange[Report] {
	e := &Exchange[Report]{
		cluster: c, method: name, latest: posting[json.RawMessage]{From: c.self.claim()},
		busy: map[NodeID]bool{}, heard: map[NodeID]heardReport[Report]{},
	}
	e.ctx, e.stop = context.WithCancel(context.Background())
	peer.Handle(server, name, e.receive)
	return e
}

// Post sends a report to every other broker, and returns without waiting for them.
func (e *Exchange[Report]) Post(report Report) {
	brokers := e.cluster.Brokers()
	if len(brokers) == 1 && brokers[0].ID == e.cluster.self.ID {
		return
	}
	encoded, err := json.Marshal(report)
	if err != nil {
		e.cluster.sparseLog.Error().Err(err).Str("report", e.method).Msg("cannot encode a report")
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.latest.Number, e.latest.Report = e.latest.Number+1, encoded
	for _, broker := range brokers {
		if broker.ID != e.cluster.self.ID && !e.busy[broker.ID] && e.ctx.Err() == nil {
			e.busy[broker.ID] = true
			e.sending.Go(func() { e.send(broker) })
		}
	}
}

// send calls one broker until it has the latest report. After a failure, the next Post looks its
// address up again.
func (e *Exchange[Report]) send(to Node) {
	e.mu.Lock()
	defer e.mu.Unlock()
	defer delete(e.busy, to.ID)
	for sent := uint64(0); sent != e.latest.Number; {
		next := e.latest
		e.mu.Unlock()
		ctx, cancel := context.WithTimeout(e.ctx, postTimeout)
		err := e.cluster.peers.Call(ctx, to.PeerAddr, e.method, next, nil)
		cancel()
		e.mu.Lock()
		if sent = next.Number; err != nil {
			e.cluster.log.Debug().Err(err).Int32("to_node", to.ID).Msg("a report was not delivered")
			return
		}
	}
}

func (e *Exchange[Report]) receive(_ context.Context, p posting[Report]) (struct{}, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if known := e.heard[p.From.Node]; known.From != p.From || known.Number < p.Number {
		e.heard[p.From.Node] = heardReport[Report]{p, time.Now()}
	}
	return struct{}{}, nil
}

// Others returns the latest report of every other broker that serves and was heard lately. The
// map is the caller's, but the reports are shared: do not change them.
func (e *Exchange[Report]) Others() map[NodeID]Report {
	now := time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	reports := make(map[NodeID]Report, len(e.heard))
	e.cluster.view.read(func(s *state) {
		for id, heard := range e.heard {
			switch node := s.nodes[id]; {
			case now.Sub(heard.at) > reportLifetime:
				delete(e.heard, id)
			case node.State.serving() && node.claim() == heard.From:
				reports[id] = heard.Report
			}
		}
	})
	return reports
}

// Close gives up the reports on their way, and waits for its goroutines.
func (e *Exchange[Report]) Close() {
	e.mu.Lock()
	e.stop()
	e.mu.Unlock()
	e.sending.Wait()
}
