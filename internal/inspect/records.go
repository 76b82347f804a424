package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/quota"
)

const (
	// A page ends with the record that takes it past maxPageBytes of JSON, or with the read that takes
	// it past maxScanBytes of batches, even if none of them had a record to show.
	maxPageBytes = 1 << 20
	maxScanBytes = 4 << 20
	readBytes    = 256 << 10
	// maxReads is how many pages a broker reads at once, each for another tenant.
	maxReads = 4
	// quotaPatience is how long a read waits for its turn at a rate quota.
	quotaPatience = 2 * time.Second
	readTimeout   = 10 * time.Second
	// clientID is what client quotas know a read by.
	clientID = "terrace-console"
)

// Newest is the Offset of a RecordQuery for the last records of a partition.
const Newest = -1

// RecordQuery says which records to read. An offset outside the partition means its nearer end.
type RecordQuery struct {
	Partition cluster.PartitionID `json:"partition"`
	Offset    int64               `json:"offset"`
	// Time, unless it is zero, takes the place of Offset: the first record at or after it.
	Time time.Time `json:"time,omitzero"`
	// Before, unless it is zero, does so too: the last records before that offset.
	Before int64 `json:"before,omitempty"`
	Limit  int   `json:"limit"`
	// Uncommitted adds the records of transactions that are open or were aborted.
	Uncommitted bool `json:"uncommitted,omitempty"`
	// Raw leaves keys and values undecoded.
	Raw bool `json:"raw,omitempty"`
	// Login is nil where none is required. Host is the caller's address.
	Login *Login `json:"login,omitempty"`
	Host  string `json:"host"`
}

// Login is as much of an access.Identity as quotas and the audit log need.
type Login struct {
	Tenant string `json:"tenant,omitempty"` // Empty for an operator.
	Name   string `json:"name"`
}

// Page is consecutive records of a partition.
type Page struct {
	Records     []Record `json:"records"`
	StartOffset int64    `json:"start_offset" doc:"The partition's first"`
	EndOffset   int64    `json:"end_offset" doc:"The first that cannot be read yet"`
	FromOffset  int64    `json:"from_offset" doc:"Where this page began. Give it as before for the page before"`
	NextOffset  int64    `json:"next_offset" doc:"Where the next begins. A page may be short, or empty, before the end"`
}

// Record is a record as it is shown.
type Record struct {
	Offset      int64    `json:"offset"`
	TimeMs      int64    `json:"time_ms" doc:"-1 if it has none"`
	Key         *Datum   `json:"key,omitempty" doc:"Left out if it is null"`
	Value       *Datum   `json:"value,omitempty" doc:"Left out if it is null"`
	Headers     []Header `json:"headers,omitempty" doc:"The first 32"`
	HeaderCount int      `json:"header_count,omitempty"`
	Transaction string   `json:"transaction,omitempty" enum:"aborted,undecided" doc:"Why a consumer of committed records does not see it"`
}

// Header is one of a record's headers.
type Header struct {
	Key   Datum  `json:"key"`
	Value *Datum `json:"value,omitempty" doc:"Left out if it is null"`
}

type readCall struct {
	RecordQuery
	Namespace tenancy.NamespaceID `json:"namespace"`
}

type readReply struct {
	Page    Page   `json:"page"`
	AtQuota string `json:"at_quota,omitempty"`
}

// Records reads a page at the partition's owner, from whichever tier has it. It counts as one
// connection and one fetch, and the error is quota.ErrExceeded if a quota has no room for that.
func (s *Service) Records(ctx context.Context, n *tenancy.Namespace, query RecordQuery) (Page, error) {
	reply, err := s.read.AskOwner(ctx, query.Partition, readCall{query, n.ID})
	if reply.AtQuota != "" {
		err = tenancy.Errorf(quota.ErrExceeded, "%s", reply.AtQuota)
	}
	return reply.Page, err
}

func (s *Service) readHere(ctx context.Context, call readCall) (readReply, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	page, err := s.readCharged(ctx, call)
	if errors.Is(err, quota.ErrExceeded) {
		return readReply{AtQuota: err.Error()}, nil
	}
	return readReply{Page: page}, err
}

// readCharged pays after it has read, and the next read of any client waits until that is paid off.
func (s *Service) readCharged(ctx context.Context, call readCall) (Page, error) {
	n, found := s.options.Tenancy.Namespace(call.Namespace)
	p, err := s.options.Partitions.Lookup(call.Partition)
	if !found || err != nil {
		return Page{}, partition.ErrNotOwner
	}
	endTurn, err := s.turns.take(ctx, n.String())
	if err != nil {
		return Page{}, err
	}
	defer endTurn()
	client, err := s.options.Quotas.Connect(call.caller(n))
	if err != nil {
		return Page{}, err
	}
	defer client.Close()
	if served, err := client.Await(ctx, quota.Fetch, 0, time.Now().Add(quotaPatience)); err != nil {
		return Page{}, err
	} else if !served {
		return Page{}, client.Refusal(quota.Fetch)
	}
	r := reading{query: call.RecordQuery, source: p, decoder: decoder{namespace: n.ID, known: map[schema.Name]registered{}}}
	if !call.Raw {
		r.decoder.schemas = s.options.Schemas
	}
	err = s.inSlot(ctx, n.Tenant, func() error { return r.fill(ctx, max(1, client.FetchRoom(maxScanBytes))) })
	client.Fetched(r.scannedBytes, r.scannedRecords)
	return r.page, err
}

func (call *readCall) caller(n *tenancy.Namespace) quota.Caller {
	caller := quota.Caller{Namespace: n, User: "ANONYMOUS", ClientID: clientID, Host: call.Host}
	if who := call.Login; who != nil {
		caller.User, caller.Login = who.Name, &access.Identity{Operator: who.Tenant == "", Tenant: who.Tenant, Name: who.Name}
	}
	return caller
}

// inSlot bounds the memory of decompressed batches and decoded values. A tenant has one slot at most.
func (s *Service) inSlot(ctx context.Context, tenant string, read func() error) error {
	endTurn, err := s.turns.take(ctx, tenant)
	if err != nil {
		return err
	}
	defer endTurn()
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
		return read()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A reading is one page on its way.
type reading struct {
	query   RecordQuery
	source  *partition.Partition
	decoder decoder

	page                                    Page
	pageBytes, scannedBytes, scannedRecords int
}

func (r *reading) full() bool {
	return len(r.page.Records) >= r.query.Limit || r.pageBytes >= maxPageBytes
}

func (r *reading) fill(ctx context.Context, scanBytes int) error {
	if err := r.seek(ctx); err != nil {
		return err
	}
	if r.query.Before > 0 || r.query.Offset == Newest && r.query.Time.IsZero() {
		return r.fillBackwards(ctx, scanBytes)
	}
	for r.page.NextOffset < r.page.EndOffset && r.scannedBytes < scanBytes && !r.full() {
		batches, err := r.read(ctx, r.page.NextOffset, scanBytes)
		if err != nil || len(batches) == 0 {
			return err
		}
		for _, batch := range batches {
			if r.full() || batch.BaseOffset() >= r.page.EndOffset {
				return nil
			}
			r.charge(batch)
			if err := r.add(ctx, batch); err != nil {
				return err
			}
		}
	}
	return nil
}

// A markedBatch has the Transaction of its records.
type markedBatch struct {
	recordbatch.Batch
	transaction string
}

func (r *reading) read(ctx context.Context, offset int64, scanBytes int) (marked []markedBatch, err error) {
	var aborted []partition.AbortedTxn
	limit := partition.Limit{Bytes: min(readBytes, scanBytes-r.scannedBytes), AtLeastOne: true, Committed: !r.query.Uncommitted, Aborted: &aborted}
	batches, offsets, err := r.source.Read(ctx, offset, limit)
	for _, batch := range batches {
		marked = append(marked, markedBatch{batch, transactionOf(batch, aborted, offsets)})
	}
	return marked, err
}

func (r *reading) charge(batch markedBatch) {
	r.scannedBytes, r.scannedRecords = r.scannedBytes+len(batch.Batch), r.scannedRecords+int(batch.RecordCount())
}

func (r *reading) seek(ctx context.Context) error {
	offsets, err := loadedOffsets(ctx, r.source)
	if err != nil {
		return err
	}
	limit := partition.Limit{Committed: !r.query.Uncommitted}
	from, end := r.query.Offset, limit.End(offsets)
	switch {
	case !r.query.Time.IsZero():
		found, err := r.source.OffsetForTime(ctx, max(0, r.query.Time.UnixMilli()))
		if err != nil {
			return err
		}
		if from = found.Offset; found == partition.NotFound {
			from = end
		}
	case r.query.Before > 0:
		from = r.query.Before
	case from == Newest:
		from = end
	}
	from = max(offsets.Start, min(from, end))
	r.page = Page{Records: []Record{}, StartOffset: offsets.Start, EndOffset: end, FromOffset: from, NextOffset: from}
	return nil
}

// transactionOf says why a consumer of committed records would not be given a batch, or returns "".
func transactionOf(batch recordbatch.Batch, aborted []partition.AbortedTxn, offsets partition.Offsets) string {
	covers := func(txn partition.AbortedTxn) bool {
		return txn.ProducerID == batch.ProducerID() && txn.FirstOffset <= batch.BaseOffset() && batch.BaseOffset() <= txn.LastOffset
	}
	switch {
	case !batch.IsTransactional():
		return ""
	case slices.ContainsFunc(aborted, covers):
		return "aborted"
	case batch.BaseOffset() >= offsets.LastStable:
		return "undecided"
	}
	return ""
}

func (r *reading) shows(batch markedBatch) bool {
	return !batch.IsControl() && (batch.transaction == "" || r.query.Uncommitted)
}

// show also returns the record's size as JSON.
func (r *reading) show(ctx context.Context, batch markedBatch, record recordbatch.Record) (shown Record, bytes int) {
	shown = r.decoder.show(ctx, record)
	shown.Transaction = batch.transaction
	encoded, _ := json.Marshal(shown) // It has only strings and numbers.
	return shown, len(encoded)
}

func (r *reading) add(ctx context.Context, batch markedBatch) error {
	if r.shows(batch) {
		for record, err := range batch.Records() {
			switch {
			case err != nil || ctx.Err() != nil:
				return errors.Join(err, ctx.Err())
			case record.Offset < r.page.NextOffset:
				continue
			case r.full():
				return nil
			}
			shown, bytes := r.show(ctx, batch, record)
			r.page.Records, r.page.NextOffset, r.pageBytes = append(r.page.Records, shown), record.Offset+1, r.pageBytes+bytes
		}
	}
	r.page.NextOffset = batch.LastOffset() + 1
	return nil
}
