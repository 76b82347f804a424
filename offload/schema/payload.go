package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	// Confluent's wire format: a zero byte, the schema's ID in four bytes, big-endian, and the payload.
	magicByte, frameBytes = 0, 5

	// A step is about one comparison of one value. Without a bound, a few bytes could stand for
	// billions of empty values, or be tried against billions of combinations of subschemas.
	baseSteps, stepsPerByte = 2048, 32

	// Names are in the schema and not in the payload, so its JSON can be far longer than it is.
	baseJSONBytes, jsonBytesPerByte, maxJSONBytes = 256 << 10, 256, 64 << 20
)

var (
	errTruncated     = errors.New("the payload ends too soon")
	errNotUTF8       = errors.New("the string is not UTF-8")
	errTooDeep       = fmt.Errorf("the payload is nested more than %d deep", MaxPayloadDepth)
	errTooMuchWork   = fmt.Errorf("checking the payload takes more than %d steps and %d for each byte: simplify the schema", baseSteps, stepsPerByte)
	errTooLongAsText = errors.New("the payload is too long as JSON")
)

// Split takes a key or a value in Confluent's wire format apart. Protobuf's message indexes are
// the start of the payload.
func Split(value []byte) (id int32, payload []byte, err error) {
	switch {
	case len(value) < frameBytes:
		return 0, nil, errTooShort
	case value[0] != magicByte:
		return 0, nil, errNoMagic
	}
	return int32(binary.BigEndian.Uint32(value[1:])), value[frameBytes:], nil
}

var (
	errTooShort = errors.New("it is shorter than a zero byte and a schema ID: use a schema registry's serializer")
	errNoMagic  = errors.New("it does not begin with a zero byte and a schema ID: use a schema registry's serializer")
)

func stepsFor(payload []byte) int { return baseSteps + stepsPerByte*len(payload) }

func jsonBytesFor(payload []byte) int {
	return min(baseJSONBytes+jsonBytesPerByte*len(payload), maxJSONBytes)
}

// pathError is a fault inside a payload. The path is filled in on the way out, so that a valid
// payload costs nothing.
type pathError struct {
	reversed []string
	err      error
}

func (e *pathError) Error() string {
	path := slices.Clone(e.reversed)
	slices.Reverse(path)
	return fmt.Sprintf("at /%s: %s", clip(strings.Join(path, "/"), maxErrorBytes/2), clip(e.err.Error(), maxErrorBytes/2))
}

func (e *pathError) Unwrap() error { return e.err }

// inside says that err arose in a member or an item.
func inside(step string, err error) error {
	var located *pathError
	if !errors.As(err, &located) {
		located = &pathError{err: err}
	}
	located.reversed = append(located.reversed, clip(step, maxErrorBytes/2))
	return located
}

func insideItem(index int, err error) error { return inside(strconv.Itoa(index), err) }
