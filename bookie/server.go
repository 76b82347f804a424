package bookie

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/terrace/terrace/internal/peer"
)

const (
	defaultServerAddBytes = 32 << 20
	// serverReadBytes bounds the results that one connection's reads hold. It is not shared, or a
	// paused reader would hold up the others.
	serverReadBytes = 32 << 20
	// serverMinReadBytes is what the smallest read counts as, which bounds how many run at once.
	serverMinReadBytes = 64 << 10
	// serverMaxRequests lets a failover's fences all wait for one fsync, with room for Status.
	serverMaxRequests = 1 << 14
)

// ServerOptions configures Register.
type ServerOptions struct {
	// AddBytes bounds the frames whose entries are not done, across all connections. Past it they are
	// not read. At an eighth of a Bookie's MemoryBytes, that happens before it refuses entries.
	// Zero means 32 MiB.
	AddBytes int64
}

// Register serves a bookie to the Clients that expect this identity and the server's cluster.
func Register(server *peer.Server, id ID, service Service, options ServerOptions) {
	adds := newAddServer(service, cmp.Or(options.AddBytes, defaultServerAddBytes))
	limits := peer.RequestLimits{RequestBytes: wireMaxRequestBytes, Concurrent: serverMaxRequests}
	server.HandleStream(wireService, func(hello []byte) (peer.Stream, error) {
		lane, err := checkWireHello(hello, id)
		if err != nil {
			return nil, err
		}
		switch lane {
		case wireLaneAdd:
			return adds.serve, nil
		case wireLaneControl, wireLaneRead, wireLaneRecovery:
			requests := &requestServer{service: service, readBytes: semaphore.NewWeighted(serverReadBytes)}
			return peer.ServeRequests(limits, requests.serve), nil
		default:
			return nil, fmt.Errorf("unknown bookie lane %d", lane)
		}
	})
}

// requestServer answers one connection's requests.
type requestServer struct {
	service   Service
	readBytes *semaphore.Weighted
}

func (s *requestServer) serve(ctx context.Context, request []byte, reply func(...[]byte)) error {
	d := &wireDecoder{rest: request[1:]}
	var err error
	if request[0] == wireOpRead {
		err = s.read(ctx, d, reply)
	} else {
		var answer []byte
		if answer, err = s.control(ctx, request[0], d); err == nil {
			reply(answer)
		}
	}
	if err != nil {
		reply(appendWireOutcome(nil, err, wireMaxTextBytes))
	}
	return nil
}

func (s *requestServer) control(ctx context.Context, op byte, d *wireDecoder) ([]byte, error) {
	var ledger LedgerID
	var ledgers []LedgerID
	if op == wireOpFence || op == wireOpDelete {
		ledger = LedgerID(d.signed())
	}
	if op == wireOpInspect || op == wireOpDelete {
		ledgers = d.ledgers()
	}
	if err := d.finish(); err != nil {
		return nil, fmt.Errorf("operation %d: %w", op, err)
	}
	success := appendWireOutcome(nil, nil, 0)
	switch op {
	case wireOpFence:
		confirmed, err := s.service.Fence(ctx, ledger)
		return appendWireInts(success, confirmed), err
	case wireOpInspect:
		holdings, err := s.service.Inspect(ctx, ledgers)
		return appendWireHoldings(success, holdings), err
	case wireOpDelete:
		return success, s.service.Delete(ctx, ledgers, ledger)
	case wireOpStatus:
		status, err := s.service.Status(ctx)
		return appendWireStatus(success, status), err
	default:
		return nil, fmt.Errorf("unknown bookie operation %d", op)
	}
}

func (s *requestServer) read(ctx context.Context, d *wireDecoder, reply func(...[]byte)) error {
	request := d.readRequest()
	if err := d.finish(); err != nil {
		return err
	}
	weight := int64(max(request.MaxBytes, serverMinReadBytes))
	if !s.readBytes.TryAcquire(weight) {
		// Fencing before the wait lets all the waiting reads share an fsync.
		if request.Fence {
			if _, err := s.service.Fence(ctx, request.Ledger); err != nil {
				return err
			}
		}
		if err := s.readBytes.Acquire(ctx, weight); err != nil {
			return err
		}
	}
	defer s.readBytes.Release(weight)
	result, err := s.service.Read(ctx, request)
	if err != nil {
		return err
	}
	gather := wireGather{fields: appendWireOutcome(nil, nil, 0)}
	gather.readResult(result)
	reply(gather.finish()...)
	return nil
}
