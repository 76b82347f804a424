package bookie

import (
	"encoding/binary"

	"github.com/terrace/terrace/internal/peer"
)

// On the add lane the client's frames hold one or more adds:
//
//	 0 tag      4  unique among the connection's unanswered adds
//	 4 account  8
//	12 class    1
//	13 entry       its header and payload
//
// The bookie's frames hold one or more acks, in any order: a tag (4) and an outcome.
const (
	wireAddHeaderBytes = 13 + EntryHeaderBytes
	// wireAddFrameBytes bounds a frame of several adds. The bookie starts on none of them before it
	// has them all, so frames are only as large as it takes to make system calls cheap.
	wireAddFrameBytes    = 256 << 10
	wireMaxAddFrameBytes = wireAddHeaderBytes + MaxPayloadBytes
	// wireMaxUnanswered bounds the adds that a connection has sent and not seen answered.
	wireMaxUnanswered = 1 << 18
	// Past wireAckTextBytes, the errors in a frame of acks keep their identity and lose their text.
	wireAckTextBytes     = 1 << 20
	wireBareAckBytes     = 7
	wireMaxAckFrameBytes = wireAckTextBytes + wireMaxTextBytes + wireMaxUnanswered*wireBareAckBytes
)

type wireAdd struct {
	AddRequest
	tag uint32
}

// addFrame lays out one frame of the leading adds, and says how many it took: at least one.
func (g *wireGather) addFrame(adds []wireAdd) (parts [][]byte, taken int) {
	g.fields = append(g.fields, make([]byte, peer.FrameHeaderBytes)...)
	size := 0
	for ; taken < len(adds); taken++ {
		add := &adds[taken]
		grown := size + wireAddHeaderBytes + len(add.Entry.Payload)
		if taken > 0 && grown > wireAddFrameBytes {
			break
		}
		size = grown
		g.fields = binary.LittleEndian.AppendUint32(g.fields, add.tag)
		g.fields = append(appendWireInts(g.fields, add.Account), byte(add.Class))
		g.entry(&add.Entry)
	}
	parts = g.finish()
	peer.PutFrameHeader(parts[0], size)
	return parts, taken
}

// decodeWireAdds appends a frame's adds to dst. Their payloads are part of the frame.
func decodeWireAdds(dst []wireAdd, frame []byte) ([]wireAdd, error) {
	d := wireDecoder{rest: frame}
	for len(d.rest) > 0 && len(dst) < wireAddFrameBytes/wireAddHeaderBytes {
		var add wireAdd
		add.tag = uint32(d.unsigned(4))
		add.Account = Account(d.unsigned(8))
		add.Class = Class(d.unsigned(1))
		add.Entry = d.entry()
		dst = append(dst, add)
	}
	return dst, d.finish()
}

type wireAck struct {
	tag uint32
	err error
}

func appendWireAck(frame []byte, ack wireAck) []byte {
	maxTextBytes := wireMaxTextBytes
	if len(frame) > wireAckTextBytes {
		maxTextBytes = 0
	}
	return appendWireOutcome(binary.LittleEndian.AppendUint32(frame, ack.tag), ack.err, maxTextBytes)
}

func decodeWireAcks(dst []wireAck, frame []byte) ([]wireAck, error) {
	d := wireDecoder{rest: frame}
	for len(d.rest) > 0 {
		tag := uint32(d.unsigned(4))
		dst = append(dst, wireAck{tag: tag, err: d.outcome()})
	}
	return dst, d.finish()
}
