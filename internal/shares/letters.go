package shares

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/statelog"
)

// postLetters goes round the dead letters that are owed until there are none. One that its topic will
// not take is passed over until the next round, so that it holds up no other.
func (q *queue) postLetters() {
	var from int64
	var trouble error        // The first of this round.
	var wasted time.Duration // On letters that were passed over in it.
	for most, delay := maxBatchLetters, minRetryDelay; ; {
		debts, ticket, more := q.nextDebts(from, most, trouble)
		switch {
		case !more:
			return
		case len(debts) == 0 && trouble == nil:
			from, delay = 0, minRetryDelay
			continue
		case len(debts) == 0:
			q.service.metrics.letterFailures.Inc()
			statelog.Pause(q.ctx, max(delay, min(wasted*letterRestRatio, maxLetterRest)))
			from, trouble, wasted, delay = 0, nil, 0, min(2*delay, maxLetterRetryDelay)
			continue
		}
		// A deposed owner writes none, and no record that has one is delivered again.
		if ticket.Wait(q.ctx) != nil {
			return
		}
		m, err := q.post(debts)
		if wasted += m.wasted; trouble == nil {
			trouble = errors.Join(err, m.unfit)
		}
		if err != nil {
			from, most = never, 1 // A small batch may pass a quota that a large one does not.
			continue
		}
		from, most = m.next, min(2*most, maxBatchLetters)
		_ = q.change(func(int64) error { // A successor writes them again.
			for _, offset := range m.offsets {
				q.window.discharge(offset)
			}
			return nil
		})
		prod(q.prodded)
	}
}

// nextDebts also publishes, at the end of a round, why letters are left. Once it says that there are no
// more, the next to be owed starts another goroutine.
func (q *queue) nextDebts(from int64, most int, trouble error) (debts []debt, t Ticket, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ctx.Err() != nil {
		return nil, t, false
	}
	q.posting = q.window.doomed > 0
	if debts = q.window.debts(from, most); len(debts) > 0 {
		return debts, q.ticket(), true
	}
	held := ""
	if trouble != nil && q.posting {
		held = "dead letters are waiting: " + trouble.Error()
		held = strings.ToValidUTF8(held[:min(len(held), maxHeldBytes)], "")
		settings := q.source.Settings()
		q.service.troubles.Warn().Err(trouble).Stringer("namespace", settings.Namespace).Str("group", q.group).
			Str("topic", settings.Topic.Name).Int32("partition", q.partition.Index).Int("records", q.window.doomed).
			Msg("records are held until their dead letters can be written")
	}
	if held != q.held {
		q.held = held
		q.window.changes++
		prod(q.prodded)
	}
	return nil, t, q.posting
}

// post writes one batch, for as many of the debts as fit.
func (q *queue) post(debts []debt) (m mailing, err error) {
	config := q.config()
	if config.DeadLetterTopic == "" { // What was owed by then is owed still.
		if config = q.addressing.Load(); config == nil {
			return m, fmt.Errorf("the group has lost its %s: name a topic, or reset its offsets to drop them", keyLetterTopic)
		}
	}
	for _, postmen := range []chan struct{}{q.home.postmen, q.service.postmen} {
		select {
		case postmen <- struct{}{}:
			defer func() { <-postmen }()
		case <-q.ctx.Done():
			return m, context.Cause(q.ctx)
		}
	}

	source := q.source.Settings()
	topic, found := q.service.options.Cluster.Topic(q.namespace, config.DeadLetterTopic)
	if !found {
		return m, fmt.Errorf("topic %s does not exist: create it, with %s=true", config.DeadLetterTopic, keyTakesLetters)
	}
	target := &partition.Settings{Topic: topic, Namespace: source.Namespace, TopicSettings: source.Namespace.TopicSettings(topic.Configs)}
	if err := checkFit(target); err != nil {
		return m, err
	}
	writer := letterWriter{queue: q, source: source, target: target, copies: config.DeadLetterCopy, chained: takesLetters(source)}
	if m, err = writer.write(q.ctx, debts); err != nil || m.batch == nil {
		return m, err
	}

	id := cluster.PartitionID{Topic: topic.ID, Index: q.partition.Index % topic.Partitions}
	owner, _ := q.service.options.Cluster.Owner(id)
	ctx, cancel := q.service.whileOwner(q.ctx, id, owner)
	defer cancel()
	call := postCall{Partition: id, Batch: m.batch}
	if len(m.batch) > maxPostBytes {
		wrapped, withdraw := q.service.wrap(m.batch)
		defer withdraw()
		call.Batch, call.Parcel = nil, wrapped
	}
	if _, err := postMethod().call(ctx, q.service, owner.Broker, postTimeout, call); err != nil {
		return m, fmt.Errorf("topic %s does not take them: %w", topic.Name, err)
	}
	q.service.metrics.letters.Add(float64(len(m.offsets)))
	if m.empty > 0 {
		q.service.metrics.emptyLetters.Add(float64(m.empty))
		q.service.troubles.Warn().Stringer("namespace", source.Namespace).Str("group", q.group).Str("topic", source.Topic.Name).
			Int32("partition", q.partition.Index).Int("records", m.empty).Msg("records had left their topic before their dead letters could copy them")
	}
	return m, nil
}

// whileOwner returns a context that also ends soon after a partition has changed hands, since a call
// to a broker that hangs would otherwise be waited out.
func (s *Service) whileOwner(ctx context.Context, id cluster.PartitionID, owner cluster.Ownership) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	var look func()
	look = func() {
		if now, _ := s.options.Cluster.Owner(id); now != owner {
			cancel()
		} else if ctx.Err() == nil {
			time.AfterFunc(maxRetryDelay, look)
		}
	}
	timer := time.AfterFunc(maxRetryDelay, look)
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}
