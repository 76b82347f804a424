package stream

import (
	"context"
	"errors"
	"time"

	"github.com/terrace/terrace/internal/partition"
)

// What a worker reads from bookies or a bucket takes memory until it is sent. It first counts against
// its remote's readsPerRemote, and then is the one read that its stream is sending. So a stream
// that stalls holds one read, and none of those that the other namespaces need.
const (
	readTimeout = 30 * time.Second
	// readsPerRemote bounds the reads that are under way, or that wait for their turn on a stream.
	readsPerRemote = 32
	// turnPatience is how long a read waits for its turn. It is then dropped, and made again in its turn.
	turnPatience = time.Second
)

var errNoTurn = errors.New("the stream is stalled")

type readFunc func(context.Context) (partition.Outgoing, error)

// readSlowly calls read as one of the remote's reads.
func (o *outbound) readSlowly(read readFunc) (partition.Outgoing, error) {
	select {
	case o.link.reads <- struct{}{}:
		defer func() { <-o.link.reads }()
	case <-o.ctx.Done():
		return partition.Outgoing{}, o.ctx.Err()
	}
	ctx, cancel := context.WithTimeout(o.ctx, readTimeout)
	defer cancel()
	return read(ctx)
}

// readInTurn is readSlowly, and unless it fails the caller has the stream's turn, until endTurn.
func (o *outbound) readInTurn(read readFunc) (out partition.Outgoing, err error) {
	if !o.sendsSlowly.Load() {
		out, err = o.readSlowly(func(ctx context.Context) (partition.Outgoing, error) {
			out, err := read(ctx)
			if err == nil {
				err = o.awaitTurn(time.After(turnPatience))
			}
			if err != nil {
				return partition.Outgoing{}, err
			}
			return out, nil
		})
		if !errors.Is(err, errNoTurn) {
			return out, err
		}
	}
	if err := o.awaitTurn(nil); err != nil {
		return out, err
	}
	if out, err = o.readSlowly(read); err != nil {
		o.endTurn(time.Now())
	}
	return out, err
}

func (o *outbound) awaitTurn(giveUp <-chan time.Time) error {
	select {
	case o.turn <- struct{}{}:
		return nil
	case <-giveUp:
		return errNoTurn
	case <-o.ctx.Done():
		return o.ctx.Err()
	}
}

// endTurn is given the time at which sending began.
func (o *outbound) endTurn(began time.Time) {
	o.sendsSlowly.Store(time.Since(began) > turnPatience/slowWorkers)
	<-o.turn
}
