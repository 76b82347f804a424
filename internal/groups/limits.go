package groups

import "time"

// Limits that clients can meet. docs/compatibility.md states them.
const (
	// MaxOffsetMetadataChars is Kafka's default offset.metadata.max.bytes, which counts characters.
	MaxOffsetMetadataChars = 4096

	minSessionTimeout = 6 * time.Second
	maxSessionTimeout = 30 * time.Minute
	// initialDelay lets members that start together share an empty group's first rebalance.
	// It starts again while more arrive, up to the rebalance timeout.
	initialDelay = 50 * time.Millisecond
	// newMemberTimeout bounds a new member's wait for its first generation. Until then it sends no
	// heartbeats, so nothing else would show that its client has gone.
	newMemberTimeout = 5 * time.Minute
	// writeTimeout is how long a request waits for its records, like offsets.commit.timeout.ms.
	writeTimeout = 5 * time.Second

	// Offsets have Kafka's default times.
	offsetRetention = 7 * 24 * time.Hour
	sweepInterval   = 10 * time.Minute

	// MaxShareMembers is the most that Kafka's group.share.max.size can be.
	MaxShareMembers = 1000
	// MaxShareMemberIDChars is Kafka's limit too.
	MaxShareMemberIDChars = 36

	maxMemberIDBytes      = 2 * maxIDBytes // It may be an instance ID and a UUID.
	maxListedTopics       = 131_072        // In a classic member's subscription.
	maxPatternBytes       = 8 << 10
	maxPatterns           = 64 // In a group.
	maxMembersTimesTopics = 10_000_000

	maxIDBytes     = 1024 // Of a group ID, an instance ID, a protocol type or a protocol's name.
	maxProtocols   = 64
	maxMembers     = 10_000  // In a group, pending ones included.
	maxGroupBytes  = 8 << 20 // Of a group's members, with their metadata and assignments.
	maxCommitBytes = 8 << 20

	// logPartitions is for a namespace's topic when it is made. After that the topic says.
	logPartitions = 4
	// These hold for each of those partitions.
	maxGroups      = 25_000
	maxMemberBytes = 32 << 20
	maxSavedBytes  = 32 << 20
	maxQueuedBytes = 16 << 20
)

const (
	loadWait           = 2 * time.Second // A request waits so long for a replay before ErrLoading.
	catalogueTimeout   = 5 * time.Second
	targetBatchBytes   = 512 << 10
	writeOverheadBytes = 256

	// tidyStride is how many groups tidying puts in front of other writes at a time.
	tidyStride = 64
	// tidyPause spaces the rounds of it that look for room.
	tidyPause = 10 * time.Second
	// A consumer group looks for changes of its topics at each heartbeat. If it has more than
	// quickRefreshTopics, and for its patterns, it leaves refreshPause between two looks.
	quickRefreshTopics = 128
	refreshPause       = time.Second
	// maxBalanceSteps bounds the time that the uniform assignor spends on unequal subscriptions.
	maxBalanceSteps = 50_000_000

	// shareStateTimeout bounds a call to ShareStates. A heartbeat waits for one for shareStateWait.
	shareStateTimeout = 15 * time.Second
	shareStateWait    = 2 * time.Second

	// vacantGroupAge is how long a group with no members and no offsets is kept at least.
	vacantGroupAge = 10 * time.Minute
)
