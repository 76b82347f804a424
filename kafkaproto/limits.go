package kafkaproto

import "time"

// Limits on connections and requests. docs/compatibility.md states them.
const (
	maxConnections = 50_000
	idleTimeout    = 10 * time.Minute

	maxProduceFrameBytes = 100 << 20
	maxOtherFrameBytes   = 16 << 20
	maxClientIDBytes     = 1024

	// maxElements bounds a request's array elements and tagged fields together.
	maxElements = 1 << 17
	// maxAdminElements does so for requests whose every element costs a write to
	// the metadata store, or a page of configs in the reply.
	maxAdminElements = 1 << 14
	// A Produce request may have freeProduceElements, and more in step with its size.
	freeProduceElements    = 1024
	bytesPerProduceElement = 32
	// elementBytes is the memory that one decoded element is taken to cost.
	elementBytes = 128

	// readBufferBytes of a frame must arrive before any shared memory is set
	// aside for it, so merely announcing a frame takes nothing from others.
	readBufferBytes = 16 << 10
	// allowanceBytes is what a connection may hold without drawing on shared
	// memory, so heartbeats and metadata requests never wait for it.
	allowanceBytes = 32 << 10

	// A reply of more than freeReplyBytes, other than to Produce or Fetch, waits for
	// shared memory, as one of at most maxWaitingReplies.
	freeReplyBytes    = 256 << 10
	maxWaitingReplies = 64

	// A frame that has begun must arrive within frameTimeout. While others wait
	// for its memory, it must also gain a paceDivisor-th of its size in every
	// paceInterval, and a reply must leave within contendedWriteTimeout.
	frameTimeout          = 2 * time.Minute
	paceInterval          = 2 * time.Second
	paceDivisor           = 16
	contendedWriteTimeout = 10 * time.Second

	// maxPipelined bounds one connection's Produce requests that await their fsync.
	maxPipelined = 128

	// closeGrace is how long Close lets requests in flight finish.
	closeGrace = 3 * time.Second

	defaultMemoryBytes = 256 << 20
)
