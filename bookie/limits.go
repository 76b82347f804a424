package bookie

import (
	"cmp"
	"time"
)

const (
	defaultMemoryBytes = 256 << 20
	minDiskLimitBytes  = 4 << 20

	// directBytes waiting for one ledger skip a journal on the same device. Below that, a write
	// and a sync of their own cost more than writing them twice.
	directBytes = 64 << 10
	// commitBytes bounds the entries of one write, unless a single one is larger.
	commitBytes = 4 << 20
	// flushBytes, and up to twice that, gather in a write buffer before they go to the file.
	flushBytes = 128 << 10
	// cachedWriteBytes is the size below which a flush goes through the page cache: thousands
	// of small writes are cheaper when the kernel batches them.
	cachedWriteBytes = 32 << 10
	// maxBufferBytes keeps a flush well inside the lengths that a frame can state.
	maxBufferBytes = 1 << 30
	// fileWriters is how many ledger files are written and synced at once.
	fileWriters = 32

	// A journal file is a 64th of the disk, within these bounds.
	minJournalFileBytes = 64 << 10
	maxJournalFileBytes = 16 << 20
	// journalFiles is how many a busy journal cycles through. Half of them make a checkpoint due.
	journalFiles = 8

	checkpointInterval    = time.Minute
	checkpointDirectBytes = 256 << 20
	// maxFileSyncs is how many files a checkpoint syncs one by one. With more it syncs their
	// file system, which also waits for other programs' writes.
	maxFileSyncs = 64

	maxIdleFiles       = 256
	maxConcurrentReads = 32
	maxListedDamaged   = 64
	spaceInterval      = time.Second

	defaultScrubInterval       = 10 * time.Minute
	defaultScrubBytesPerSecond = 4 << 20
)

// limits holds the bounds that depend on the options, and those that tests shrink.
type limits struct {
	queueBytes, bufferBytes, indexBytes int64
	directBytes, flushBytes             int64
	journalFileBytes, catalogSlackBytes int64
	maxFileSyncs, summaryChunks         int
	scrubInterval                       time.Duration
	scrubBytesPerSecond                 int64
}

func newLimits(options Options, journalVolumeBytes int64) limits {
	memory := cmp.Or(options.MemoryBytes, defaultMemoryBytes)
	disk := min(cmp.Or(options.DiskLimitBytes, journalVolumeBytes), journalVolumeBytes)
	return limits{
		queueBytes: memory / 2, bufferBytes: max(1, min(memory/4, maxBufferBytes)), indexBytes: memory / 16,
		directBytes: directBytes, flushBytes: flushBytes,
		journalFileBytes:  roundUp(min(max(disk/64, minJournalFileBytes), maxJournalFileBytes)),
		catalogSlackBytes: min(max(disk/256, minJournalFileBytes), maxCatalogSlackBytes),
		maxFileSyncs:      maxFileSyncs, summaryChunks: summaryChunks,
		scrubInterval:       cmp.Or(options.ScrubInterval, defaultScrubInterval),
		scrubBytesPerSecond: cmp.Or(options.ScrubBytesPerSecond, defaultScrubBytesPerSecond),
	}
}
