package shares

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
)

// A dead letter that is too large for one call is a parcel. Its sender keeps it while the call lasts, and
// the topic's owner fetches it piece by piece once it has the room. So a call that is cut off leaves nothing.
type parcel struct {
	From  cluster.NodeID `json:"from"`
	ID    uint64         `json:"id"`
	Bytes int            `json:"bytes"`
}

type pieceCall struct {
	ID uint64 `json:"id"`
	At int    `json:"at"`
}

var errNoParcel = fmt.Errorf("%w: the dead letter's sender has given it up", ErrNotAvailable)

func pieceMethod() method[pieceCall, []byte] {
	return method[pieceCall, []byte]{"shares.piece.v1", (*Service).servePiece}
}

// wrap offers a batch until it is withdrawn.
func (s *Service) wrap(batch []byte) (p *parcel, withdraw func()) {
	p = &parcel{From: s.options.Cluster.Self().ID, ID: rand.Uint64(), Bytes: len(batch)}
	s.parcels.Store(p.ID, batch)
	return p, func() { s.parcels.Delete(p.ID) }
}

func (s *Service) servePiece(_ context.Context, call pieceCall) ([]byte, error) {
	stored, _ := s.parcels.Load(call.ID)
	batch, _ := stored.([]byte)
	if call.At < 0 || call.At >= len(batch) {
		return nil, errNoParcel
	}
	return batch[call.At:min(call.At+maxPostBytes, len(batch))], nil
}

// collect fetches a parcel. A broker has one in hand at a time, until done is called.
func (s *Service) collect(ctx context.Context, p *parcel) (batch []byte, done func(), err error) {
	select {
	case s.collecting <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	done = func() { <-s.collecting }
	batch = make([]byte, 0, min(max(p.Bytes, 0), bookie.MaxPayloadBytes))
	for len(batch) < cap(batch) {
		piece, err := pieceMethod().call(ctx, s, p.From, writeTimeout, pieceCall{p.ID, len(batch)})
		if err == nil && (len(piece) == 0 || len(piece) > cap(batch)-len(batch)) {
			err = errNoParcel
		}
		if err != nil {
			done()
			return nil, nil, err
		}
		batch = append(batch, piece...)
	}
	return batch, done, nil
}
