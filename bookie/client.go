package bookie

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/peer"
)

const defaultClientQueueBytes = 256 << 20

// ClientOptions says which bookie a Client expects, and where.
type ClientOptions struct {
	Addr    string
	Cluster uuid.UUID
	Bookie  ID
	// Dial is nil for TCP.
	Dial peer.DialFunc
	// QueueBytes bounds the payloads of unanswered adds, which are referred to and not copied.
	// It must exceed what the caller keeps in flight to a healthy bookie. Zero means 256 MiB.
	QueueBytes int64
}

// Client is a bookie across the network. It dials on first use, and again after a failure.
//
// A bookie that is down, silent for peer.SilenceTimeout or too far behind gives ErrUnavailable,
// which wraps the cause, such as peer.ErrRefused. Another bookie or cluster at the address gives
// ErrWrongBookie. Nothing is sent twice.
type Client struct {
	addr                     string
	adds                     *addClient
	control, reads, recovery *peer.Requester
}

var _ Service = (*Client)(nil)

// NewClient returns a client, without dialling.
func NewClient(options ClientOptions) *Client {
	hello := func(lane wireLane) peer.Hello {
		return peer.Hello{Cluster: options.Cluster, Service: wireService, Parameters: encodeWireHello(lane, options.Bookie)}
	}
	connect := func(ctx context.Context) (*peer.Conn, error) {
		return peer.Connect(ctx, options.Dial, options.Addr, hello(wireLaneAdd))
	}
	return &Client{
		addr:     options.Addr,
		adds:     newAddClient(connect, cmp.Or(options.QueueBytes, defaultClientQueueBytes)),
		control:  peer.NewRequester(options.Dial, hello(wireLaneControl)),
		reads:    peer.NewRequester(options.Dial, hello(wireLaneRead)),
		recovery: peer.NewRequester(options.Dial, hello(wireLaneRecovery)),
	}
}

// Close fails what is in flight with ErrUnavailable, and waits until the observers have been told.
// So it must not be called by an observer, or under a lock that one takes. It returns nil.
func (c *Client) Close() error {
	c.adds.close()
	c.control.Close()
	c.reads.Close()
	c.recovery.Close()
	return nil
}

// Add implements Service.
func (c *Client) Add(request AddRequest, done AddObserver) { c.adds.add(&request, done) }

// Read implements Service. The payloads of one result share a buffer.
func (c *Client) Read(ctx context.Context, request ReadRequest) (ReadResult, error) {
	lane := c.reads
	if request.Fence {
		lane = c.recovery
	}
	result, err := askBookie(ctx, lane, c.addr, encodeWireRead(request), (*wireDecoder).readResult)
	if err == nil {
		err = verifyWireEntries(result.Entries)
	}
	if err != nil {
		return ReadResult{}, err
	}
	return result, nil
}

// Fence implements Service.
func (c *Client) Fence(ctx context.Context, ledger LedgerID) (EntryID, error) {
	confirmed, err := askBookie(ctx, c.control, c.addr, appendWireInts([]byte{wireOpFence}, ledger), (*wireDecoder).signed)
	if err != nil {
		return NoEntry, err
	}
	return EntryID(confirmed), nil
}

// Inspect implements Service.
func (c *Client) Inspect(ctx context.Context, ledgers []LedgerID) ([]Holding, error) {
	all := make([]Holding, 0, len(ledgers))
	for chunk := range slices.Chunk(ledgers, wireMaxLedgers) {
		holdings, err := askBookie(ctx, c.control, c.addr, appendWireLedgers([]byte{wireOpInspect}, chunk), (*wireDecoder).holdings)
		if err != nil {
			return nil, err
		}
		if len(holdings) != len(chunk) {
			return nil, clientFailure(errWireMalformed)
		}
		all = append(all, holdings...)
	}
	return all, nil
}

// Delete implements Service.
func (c *Client) Delete(ctx context.Context, ledgers []LedgerID, floor LedgerID) error {
	for {
		chunk := ledgers[:min(len(ledgers), wireMaxLedgers)]
		request := appendWireLedgers(appendWireInts([]byte{wireOpDelete}, floor), chunk)
		_, err := askBookie(ctx, c.control, c.addr, request, func(*wireDecoder) struct{} { return struct{}{} })
		if ledgers = ledgers[len(chunk):]; err != nil || len(ledgers) == 0 {
			return err
		}
	}
}

// Status implements Service.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return askBookie(ctx, c.control, c.addr, []byte{wireOpStatus}, (*wireDecoder).status)
}

func askBookie[T any](ctx context.Context, lane *peer.Requester, addr string, request []byte, decode func(*wireDecoder) T) (T, error) {
	var none T
	reply, err := lane.Do(ctx, addr, request)
	if err != nil {
		if ctx.Err() != nil {
			return none, ctx.Err()
		}
		return none, clientFailure(err)
	}
	d := wireDecoder{rest: reply}
	if err := d.outcome(); err != nil {
		return none, err
	}
	value := decode(&d)
	if err := d.finish(); err != nil {
		return none, clientFailure(err)
	}
	return value, nil
}

// clientFailure says what a failure of the transport means to the bookie's callers.
func clientFailure(cause error) error {
	if errors.Is(cause, peer.ErrWrongCluster) || errors.Is(cause, peer.ErrWrongIdentity) {
		return fmt.Errorf("%w: %w", ErrWrongBookie, cause)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, cause)
}
