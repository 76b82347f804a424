package txn

import "time"

// Limits that clients can meet. docs/compatibility.md states them.
const (
	maxIDBytes = 1024
	// maxTimeout and idExpiry are Kafka's defaults for transaction.max.timeout.ms and
	// transactional.id.expiration.ms.
	maxTimeout = 15 * time.Minute
	idExpiry   = 7 * 24 * time.Hour
	// maxParticipants and maxGroups hold for one transaction, and keep its markers within one call.
	maxParticipants = 10_000
	maxGroups       = 100

	// logPartitions is for a namespace's topic when it is made.
	logPartitions = 4
	// These hold for each of those partitions.
	maxIDs        = 100_000
	maxSavedBytes = 32 << 20

	// markersWait is how long a request waits for the previous transaction before ErrConcurrent.
	markersWait = time.Second
	// writeTimeout is how long it waits for its own record before ErrNotAvailable.
	writeTimeout = 5 * time.Second
)

const (
	loadWait       = 2 * time.Second // A request waits so long for a replay before ErrLoading.
	loadRetryDelay = time.Second
	// callTimeout bounds a call to another broker, or to the metadata store.
	callTimeout = 10 * time.Second
	// Markers are sent again after a delay that doubles between these.
	minRetryDelay = 5 * time.Millisecond
	maxRetryDelay = 500 * time.Millisecond
	// completionDelay is how long the record that markers have landed waits for a later record to
	// say so too. Without it a new coordinator only writes them again.
	completionDelay = 100 * time.Millisecond
	// trustedAfterWrite is how long an acknowledged write stands in for confirming ownership.
	trustedAfterWrite = 100 * time.Millisecond
	targetBatchBytes  = 512 << 10
)
