package shares

import "time"

// Limits that clients can meet. docs/queues.md states them.
const (
	// maxWindowRecords bounds a queue's unfinished records, which a whole batch may take past the
	// group's limit. A queue may have minWindowRecords however short memory is.
	maxWindowRecords = 16_384
	minWindowRecords = 16
	// maxQueues holds for a namespace on one broker.
	maxQueues = 20_000

	// logPartitions is for a namespace's topic when it is made.
	logPartitions = 4
	// In each of those partitions, a group gets no more state past maxInitialBytes, and its queues are
	// held to minWindowRecords past maxSavedBytes.
	maxInitialBytes = 16 << 20
	maxSavedBytes   = 32 << 20

	// writeTimeout is how long a request waits for its change to be durable.
	writeTimeout = 10 * time.Second

	// maxHops is how many dead-letter topics a record may pass through.
	maxHops = 16
)

const (
	defaultMemoryBytes = 64 << 20
	// recordBytes is what an unfinished record costs at worst: a span and a key.
	recordBytes = 64

	// One call looks at no more than maxScanBytes that it does not deliver.
	maxScanBytes  = 8 << 20
	tailReadBytes = 256 << 10
	// A queue keeps maxChunks reads from the bookies or the archive, each for chunkLifetime.
	chunkBytes    = 1 << 20
	maxChunks     = 4
	chunkLifetime = 5 * time.Second
	readTimeout   = time.Minute

	// callTimeout is short, so that a call soon turns from a broker that hangs to its successor.
	callTimeout    = 2 * time.Second
	maxCallEntries = 8192
	maxLookEntries = maxCallEntries / 2 // Each summary may have a reason.
	// maxPostBytes is how much of a batch of dead letters fits one call. Only a single letter passes it.
	maxPostBytes = 2 << 20
	// A call is made again after a delay that doubles between these.
	minRetryDelay = 5 * time.Millisecond
	maxRetryDelay = 500 * time.Millisecond

	loadRetryDelay   = time.Second
	targetBatchBytes = 512 << 10
	// Every remindEvery the owners hear of dead letters that no queue seems to be sending, and every
	// sweepEvery the state of deleted topics goes.
	remindEvery = 5 * time.Second
	sweepEvery  = time.Minute

	maxBatchLetters     = 512
	maxLetterRetryDelay = 2 * time.Second
	// Letters that their topic refuses may be much work. A queue then rests so many times as long.
	letterRestRatio = 20
	maxLetterRest   = 5 * time.Minute
	// letterPatience is how long dead letters wait for their turn at a rate quota.
	letterPatience = 20 * time.Second
	postTimeout    = letterPatience + writeTimeout
	// So many queues of a broker, and of a namespace on it, may have a batch of dead letters in hand.
	brokerPostmen    = 16
	namespacePostmen = 2
	maxHeldBytes     = 512 // Of the reason for which dead letters wait.
)
