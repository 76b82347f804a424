package meta

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
)

const (
	producerSequenceBits = 63 - ProducerIncarnationBits
	shuffleRounds        = 10
)

// ProducerID returns the positive ID for a number of the cluster's sequence of producers.
//
// Its top is the incarnation, which keeps it apart from other clusters' IDs. The rest is the number
// shuffled under a secret, since the gaps in a count would show a tenant that others take IDs too.
func (i Identity) ProducerID(sequence uint64) (int64, error) {
	if sequence >= 1<<producerSequenceBits {
		return 0, errors.New("the cluster has run out of producer IDs")
	}
	// A Feistel network is one to one whatever its round function, so IDs stay unique.
	const halfBits, halfMask = producerSequenceBits / 2, 1<<(producerSequenceBits/2) - 1
	left, right := sequence>>halfBits, sequence&halfMask
	input := append(make([]byte, 8, 8+len(i.ProducerSecret)), i.ProducerSecret...)
	for round := range uint64(shuffleRounds) {
		binary.BigEndian.PutUint64(input, round<<halfBits|right)
		sum := sha256.Sum256(input)
		left, right = right, left^(binary.BigEndian.Uint64(sum[:])&halfMask)
	}
	return int64(i.ProducerIncarnation<<producerSequenceBits | left<<halfBits | right), nil
}
