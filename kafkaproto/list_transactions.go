package kafkaproto

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/tenancy/acl"
)

// maxIDPatternBytes bounds the pattern that each transactional ID is matched against.
const maxIDPatternBytes = 1024

// transactionStates are all that Kafka has. No ID is ever shown in the last two.
var transactionStates = []txn.State{
	txn.Empty, txn.Ongoing, txn.PrepareCommit, txn.PrepareAbort, txn.CompleteCommit, txn.CompleteAbort, "Dead", "PrepareEpochFence",
}

func serveListTransactions(ctx context.Context, s *scope, req *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	matches, err := compileIDPattern(emptyIfNull(req.TransactionalIDPattern))
	var all []txn.Description
	if err == nil {
		all, err = s.server.opts.Transactions.List(ctx, s.namespace.ID)
	}
	resp := &kmsg.ListTransactionsResponse{ErrorCode: errorCode(err)}
	if err != nil {
		return resp
	}
	states := map[txn.State]bool{}
	for _, name := range req.StateFilters {
		if !states[txn.State(name)] && !slices.Contains(transactionStates, txn.State(name)) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, name)
		}
		states[txn.State(name)] = true
	}
	slices.Sort(req.ProducerIDFilters)
	nowMs := time.Now().UnixMilli()
	for _, d := range all {
		_, named := slices.BinarySearch(req.ProducerIDFilters, d.Producer.ID)
		tooYoung := req.DurationFilterMillis >= 0 && nowMs-d.StartMs <= req.DurationFilterMillis
		wanted := (len(states) == 0 || states[d.State]) && (len(req.ProducerIDFilters) == 0 || named) && !tooYoung && matches(d.TransactionalID)
		if wanted && s.allowed(acl.Describe, acl.TransactionalID, d.TransactionalID) {
			resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: d.TransactionalID, ProducerID: d.Producer.ID, TransactionState: string(d.State),
			})
		}
	}
	return resp
}

// compileIDPattern matches whole IDs, or any ID if the pattern is empty.
func compileIDPattern(pattern string) (matches func(id string) bool, err error) {
	switch {
	case pattern == "":
		return func(string) bool { return true }, nil
	case len(pattern) > maxIDPatternBytes:
		return nil, kerr.InvalidRegularExpression
	}
	return groups.CompilePattern(pattern)
}

func refuseListTransactions(*kmsg.ListTransactionsRequest, string) *kmsg.ListTransactionsResponse {
	return &kmsg.ListTransactionsResponse{ErrorCode: errTxnRefused.Code}
}
