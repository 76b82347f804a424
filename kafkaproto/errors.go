package kafkaproto

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/tenancy/groupconfig"
	"github.com/terrace/terrace/tenancy/quota"
)

// maxMessageBytes bounds an error message, which may quote the client's own text.
const maxMessageBytes = 2048

// errorCodes maps the errors of lower packages to Kafka's. The first match wins.
var errorCodes = []struct {
	cause error
	code  *kerr.Error
}{
	{partition.ErrNotOwner, kerr.NotLeaderForPartition},
	{partition.ErrSendAgain, kerr.NotLeaderForPartition},
	{partition.ErrUnavailable, kerr.NotEnoughReplicas},
	{partition.ErrOffsetOutOfRange, kerr.OffsetOutOfRange},
	{partition.ErrOutOfOrderSequence, kerr.OutOfOrderSequenceNumber},
	{partition.ErrStaleProducerEpoch, kerr.InvalidProducerEpoch},
	{partition.ErrInvalidTxnState, kerr.InvalidTxnState},
	{partition.ErrCoordinatorFenced, kerr.TransactionCoordinatorFenced},

	{txn.ErrNotCoordinator, kerr.NotCoordinator},
	{txn.ErrNotAvailable, kerr.CoordinatorNotAvailable},
	{txn.ErrLoading, kerr.CoordinatorLoadInProgress},
	{txn.ErrConcurrent, kerr.ConcurrentTransactions},
	{txn.ErrInvalidID, kerr.InvalidRequest},
	{txn.ErrInvalidTimeout, kerr.InvalidTransactionTimeout},
	{txn.ErrNotFound, kerr.TransactionalIDNotFound},
	{txn.ErrWrongProducer, kerr.InvalidProducerIDMapping},
	{txn.ErrFenced, kerr.ProducerFenced},
	{txn.ErrInvalidState, kerr.InvalidTxnState},
	{txn.ErrNotInTransaction, kerr.TransactionAbortable},
	{txn.ErrFull, kerr.PolicyViolation},

	{quota.ErrInvalid, kerr.InvalidRequest},
	{quota.ErrExceeded, kerr.PolicyViolation},
	{usage.ErrHeld, kerr.NotEnoughReplicas},
	{usage.ErrPaused, kerr.NotEnoughReplicas},
	{usage.ErrRejected, kerr.PolicyViolation},

	{recordbatch.ErrTooLarge, kerr.MessageTooLarge},
	{recordbatch.ErrInvalidTimestamp, kerr.InvalidTimestamp},
	{recordbatch.ErrInvalidRecord, kerr.InvalidRecord},
	{recordbatch.ErrUnsupportedMagic, kerr.UnsupportedForMessageFormat},
	{recordbatch.ErrUnsupportedCodec, kerr.UnsupportedCompressionType},
	{recordbatch.ErrCorrupt, kerr.CorruptMessage},

	{cluster.ErrTopicExists, kerr.TopicAlreadyExists},
	{cluster.ErrUnknownTopic, kerr.UnknownTopicOrPartition},
	{cluster.ErrUnknownNamespace, kerr.TopicAuthorizationFailed},
	{cluster.ErrInvalidTopic, kerr.InvalidTopicException},
	{cluster.ErrInvalidPartitions, kerr.InvalidPartitions},
	{cluster.ErrBrokerNotLive, kerr.InvalidReplicaAssignment},
	{cluster.ErrQuota, kerr.PolicyViolation},
	{cluster.ErrReadOnly, kerr.PolicyViolation},

	{groups.ErrNotCoordinator, kerr.NotCoordinator},
	{groups.ErrNotAvailable, kerr.CoordinatorNotAvailable},
	{groups.ErrLoading, kerr.CoordinatorLoadInProgress},
	{groups.ErrInvalidGroupID, kerr.InvalidGroupID},
	{groups.ErrInvalidSessionTimeout, kerr.InvalidSessionTimeout},
	{groups.ErrInconsistentProtocol, kerr.InconsistentGroupProtocol},
	{groups.ErrMemberIDRequired, kerr.MemberIDRequired},
	{groups.ErrUnknownMember, kerr.UnknownMemberID},
	{groups.ErrFencedInstance, kerr.FencedInstanceID},
	{groups.ErrIllegalGeneration, kerr.IllegalGeneration},
	{groups.ErrRebalancing, kerr.RebalanceInProgress},
	{groups.ErrNotFound, kerr.GroupIDNotFound},
	{groups.ErrNotEmpty, kerr.NonEmptyGroup},
	{groups.ErrGroupFull, kerr.GroupMaxSizeReached},
	{groups.ErrOffsetsFull, kerr.InvalidCommitOffsetSize},
	{groups.ErrInvalidRequest, kerr.InvalidRequest},
	{groups.ErrFencedMemberEpoch, kerr.FencedMemberEpoch},
	{groups.ErrStaleMemberEpoch, kerr.StaleMemberEpoch},
	{groups.ErrUnreleasedInstance, kerr.UnreleasedInstanceID},
	{groups.ErrUnsupportedAssignor, kerr.UnsupportedAssignor},
	{groups.ErrInvalidPattern, kerr.InvalidRegularExpression},
	{groups.ErrCommitTooOld, kerr.UnsupportedVersion},
	{groups.ErrShareGroup, kerr.GroupIDNotFound},
	{shares.ErrNotAvailable, kerr.CoordinatorNotAvailable},
	{shares.ErrStale, kerr.NotCoordinator},
	{shares.ErrFull, kerr.PolicyViolation},
	{groupconfig.ErrInvalid, kerr.InvalidConfig},
	{groupconfig.ErrFull, kerr.PolicyViolation},
}

// errorCode returns Kafka's code for err. An error that it does not know gets one that
// is retriable and promises nothing about the outcome.
func errorCode(err error) int16 {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Code
	}
	for _, known := range errorCodes {
		if errors.Is(err, known.cause) {
			return known.code.Code
		}
	}
	return kerr.RequestTimedOut.Code
}

// readCode is errorCode for a failed read. Whatever is wrong with stored data, the
// consumer is to try again, and never to take it for the fault of its request.
func readCode(err error) int16 {
	_, decided := errors.AsType[*kerr.Error](err)
	switch {
	case err == nil, decided, errors.Is(err, partition.ErrNotOwner), errors.Is(err, partition.ErrOffsetOutOfRange):
		return errorCode(err)
	case errors.Is(err, context.Canceled): // The server is closing.
		return kerr.NotLeaderForPartition.Code
	default:
		return kerr.KafkaStorageError.Code
	}
}

// errorMessage returns the text for a reply's message field, which is null on success.
func errorMessage(err error) *string {
	if err == nil {
		return nil
	}
	message := ledgers.HideIDs(err.Error())
	if len(message) > maxMessageBytes {
		message = strings.ToValidUTF8(message[:maxMessageBytes], "") + "..."
	}
	return &message
}

// An explainedError is one of Kafka's errors with a message of our own.
type explainedError struct {
	code    *kerr.Error
	message string
}

func (e *explainedError) Error() string { return e.message }
func (e *explainedError) Unwrap() error { return e.code }

func explain(code *kerr.Error, format string, args ...any) error {
	return &explainedError{code: code, message: fmt.Sprintf(format, args...)}
}
