package schemas

import "time"

// The limits of one registry. Package schema has those of one schema.
const (
	maxSubjectBytes = 512
	maxVersions     = 1000 // Of a subject.
	// maxRecords counts IDs, versions and settings together, and maxRegistryBytes what they take in the log.
	maxRecords       = 30_000
	maxRegistryBytes = 16 << 20
	// maxRecordBytes is for a schema with its references, metadata and rules, and also for a batch
	// of records. In base64 that fits a call between nodes.
	maxRecordBytes = 2 << 20
	maxObjectBytes = 64 << 10 // Of a schema's metadata, and of its rules.
	// copySlack is how many times its limits a registry may reach by taking in other clusters'.
	copySlack = 3
	// maxReasons bounds the reasons that are given for an incompatibility.
	maxReasons = 20
)

// The limits of one node.
const (
	// maxRequests bounds the requests that one tenant has at work.
	maxRequests        = 16
	defaultMemoryBytes = 64 << 20
	// A copy is dropped once it has not been used for idleAfter.
	idleAfter  = 2 * time.Minute
	sweepEvery = time.Minute

	// requestTimeout bounds a read or a change, with all its attempts. Another cluster's schemas may take copyTimeout.
	requestTimeout = 15 * time.Second
	copyTimeout    = time.Minute
	attemptTimeout = 5 * time.Second
	retryDelay     = 50 * time.Millisecond
	readBytes      = 1 << 20
)
