package schema

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	// A step is about one comparison of one value. Without a bound, a few bytes could stand for
	// billions of empty values, or be tried against billions of combinations of subschemas.
	baseSteps, stepsPerByte, maxSteps = 2048, 32, 128_000_000

	// Names are in the schema and not in the payload, so its JSON can be far longer than it is.
	baseJSONBytes, jsonBytesPerByte, maxJSONBytes = 256 << 10, 256, 64 << 20
)

var (
	errTruncated     = errors.New("the payload ends too soon")
	errNotUTF8       = errors.New("the string is not UTF-8")
	errTooDeep       = fmt.Errorf("the payload is nested more than %d deep", maxPayloadDepth)
	errTooMuchWork   = fmt.Errorf("checking the payload takes more than %d steps and %d for each byte, or %d in all: simplify the schema", baseSteps, stepsPerByte, maxSteps)
	errTooLongAsText = errors.New("the payload is too long as JSON")
)

func stepsFor(payload []byte) int { return min(baseSteps+stepsPerByte*len(payload), maxSteps) }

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
