package schemas

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

const (
	// Batches are checked against the copy that the node has. It is read again in the background after
	// refreshAfter, and before the next batch after staleAfter. If that fails, the copy goes on serving.
	refreshAfter = time.Second
	staleAfter   = 5 * time.Second
	// lookupTimeout is how long a request waits for the registry.
	lookupTimeout = 2 * time.Second
	// An ID is unknown only if a read that began after its request says so: it may just have been
	// registered through another node. After one such, the next waits for missPause and shares its
	// read with all that came meanwhile. So a flood of them costs few reads, and slows only itself.
	missPause = 50 * time.Millisecond
	// The clock is read after bytesPerLook of payloads. The shortest may take as long as recordBytes do.
	bytesPerLook, recordBytes = 64 << 10, 64
	// A batch that has taken costlyAfter goes on in turn with other tenants' costly ones.
	costlyAfter = 100 * time.Millisecond
)

var (
	errNotInCopy = errors.New("the copy lacks a schema")
	errTooSlow   = fmt.Errorf("%w: the request ran out of time before its records were checked", ErrUnavailable)
)

// Checker checks the batches of one request, one at a time.
type Checker struct {
	view     View
	replica  *replica
	deadline time.Time
	// rounds is the replica's count when the request came. The view is current once a later read has made it.
	rounds  uint64
	current bool
	failure error  // Of that read.
	leave   func() // Ends its turn among the costly checks, if it has one.

	// The last schema that was parsed, and room to join a header's message indexes to its value.
	entry  *state.SchemaEntry
	parsed *schema.Schema
	joined []byte
}

// Checker returns one for a request that has been received, and must end by a deadline.
func (s *Service) Checker(n *tenancy.Namespace, deadline time.Time) *Checker {
	r := s.replicaOf(n.ID)
	return &Checker{view: View{service: s, namespace: n}, replica: r, deadline: deadline, rounds: r.rounds.Load()}
}

// Check passes a valid batch if each value is null or names a schema and, with payloads, matches it.
// Its error is a *recordbatch.RecordError, or else ErrUnavailable.
func (c *Checker) Check(ctx context.Context, batch recordbatch.Batch, payloads bool) error {
	if c.view.table == nil {
		c.begin(ctx)
	}
	err := c.scan(ctx, batch, payloads)
	if errors.Is(err, errNotInCopy) {
		if c.catchUp(ctx, time.Duration(c.replica.quietUntil.Load()-c.view.service.clock())); c.current {
			err = c.scan(ctx, batch, payloads)
		} else {
			err = c.failure
		}
	}
	switch metrics := &c.view.service.metrics; {
	case err == nil:
		metrics.checked.Add(float64(batch.RecordCount()))
	case errors.Is(err, ErrUnavailable):
		metrics.refused.WithLabelValues("unavailable").Inc()
	default:
		metrics.refused.WithLabelValues("invalid").Inc()
	}
	return err
}

func (c *Checker) begin(ctx context.Context) {
	s, r := c.view.service, c.replica
	switch c.view.table = r.table.Load(); {
	case c.view.table == nil:
		c.view.table = newTable() // The first ID that it lacks has it read.
	case s.clock()-r.askedAt.Load() > int64(staleAfter):
		c.catchUp(ctx, 0)
	case s.clock()-r.askedAt.Load() > int64(refreshAfter) && r.refreshing.CompareAndSwap(false, true):
		s.spawn(func() {
			ctx, cancel := context.WithTimeout(s.ctx, lookupTimeout)
			defer cancel()
			_, _ = s.catchUp(ctx, r, r.rounds.Load()) // It logs a failure.
			r.refreshing.Store(false)
		})
	}
}

// catchUp is tried once in a request.
func (c *Checker) catchUp(ctx context.Context, pause time.Duration) {
	if c.current || c.failure != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, min(lookupTimeout, time.Until(c.deadline)))
	defer cancel()
	if pause > 0 {
		statelog.Pause(ctx, pause)
	}
	var t *table
	if t, c.failure = c.view.service.catchUp(ctx, c.replica, c.rounds); c.failure == nil {
		c.view.table, c.current = t, true
	}
}

// scan waits for no other node. A namespace has only as many at work as there are processors.
func (c *Checker) scan(ctx context.Context, batch recordbatch.Batch, payloads bool) error {
	if acquire(ctx, c.replica.checking) != nil {
		return errTooSlow
	}
	defer func() { <-c.replica.checking }()
	defer c.endTurn()
	var (
		name      schema.Name
		entry     *state.SchemaEntry
		untilLook int
	)
	began := time.Now()
	return batch.Values(schema.ValueHeader, func(index int, value, header []byte) error {
		if value == nil {
			return nil
		}
		frame, err := schema.Unframe(value, header)
		if err != nil {
			err = fmt.Errorf("the topic has schemas.validate, and the value names no schema: %w", err)
		} else if entry == nil || frame.Name != name {
			name = frame.Name
			entry, err = c.find(name)
		}
		if err == nil && payloads {
			if untilLook -= recordBytes + len(value); untilLook <= 0 {
				// JSON is checked as a tree, which takes many times its size.
				untilLook, err = bytesPerLook, c.pace(ctx, began, entry.Type == schema.JSON && len(value) >= bytesPerLook)
			}
			if err == nil {
				err = c.validate(ctx, entry, frame)
			}
		}
		if err == nil || errors.Is(err, errNotInCopy) || errors.Is(err, ErrUnavailable) {
			return err
		}
		return &recordbatch.RecordError{Index: index, Err: fmt.Errorf("%w: %w", recordbatch.ErrInvalidRecord, err)}
	})
}

// pace has a costly batch wait for a turn, which lasts until the next call. So a tenant, however many
// namespaces it has, takes only its share of the processors, and large values do not add up in memory.
func (c *Checker) pace(ctx context.Context, began time.Time, large bool) (err error) {
	c.endTurn()
	if now := time.Now(); now.After(c.deadline) {
		return errTooSlow
	} else if !large && now.Sub(began) < costlyAfter {
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, c.deadline)
	defer cancel()
	if c.leave, err = c.view.service.costly.enter(ctx, c.view.namespace.Tenant); err != nil {
		return errTooSlow
	}
	return nil
}

func (c *Checker) endTurn() {
	if c.leave != nil {
		c.leave()
		c.leave = nil
	}
}

func (c *Checker) find(name schema.Name) (*state.SchemaEntry, error) {
	if e := c.view.named(name); e != nil {
		return e, nil
	} else if !c.current {
		return nil, errNotInCopy
	}
	c.replica.quietUntil.Store(c.view.service.clock() + int64(missPause))
	return nil, fmt.Errorf("unknown schema %s: register the schema at /registry/%s", name, c.view.namespace)
}

func (c *Checker) validate(ctx context.Context, e *state.SchemaEntry, frame schema.Frame) error {
	if c.entry != e {
		parsed, cached := c.view.service.parsed.GetIfPresent(parsedKey{c.view.namespace.ID, e.GUID})
		if !cached {
			var err error
			if parsed, err = c.parse(ctx, e.ID); err != nil {
				return err
			}
		}
		c.entry, c.parsed = e, parsed
	}
	payload, err := c.parsed.Payload(frame, &c.joined)
	if err == nil {
		err = c.parsed.Validate(payload)
	}
	if err != nil {
		return fmt.Errorf("the value does not match schema %d: %w", e.ID, err)
	}
	return nil
}

func (c *Checker) parse(ctx context.Context, id int32) (*schema.Schema, error) {
	ctx, cancel := context.WithDeadline(ctx, c.deadline)
	defer cancel()
	return c.view.parsedSchema(ctx, id)
}
