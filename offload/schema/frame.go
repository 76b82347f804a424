package schema

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/google/uuid"
)

// Confluent's wire format begins with a schema's name: a zero byte and its ID in four bytes,
// big-endian, or a one and its GUID. Protobuf's message indexes follow. All this is either in front
// of a key or a value, or in a header of its record.
const (
	KeyHeader   = "__key_schema_id"
	ValueHeader = "__value_schema_id"

	idMagic, idBytes     = 0, 5
	guidMagic, guidBytes = 1, 17
)

var (
	errTooShort  = errors.New("it is shorter than a zero byte and a schema ID: use a schema registry's serializer")
	errNoMagic   = errors.New("it does not begin with a zero byte and a schema ID: use a schema registry's serializer")
	errBadHeader = errors.New("the header must end after the schema's ID or GUID and, for Protobuf, the message indexes")
)

// Name is how a record names a schema: by its GUID, unless that is zero.
type Name struct {
	ID   int32
	GUID uuid.UUID
}

func (n Name) String() string {
	if n.GUID != uuid.Nil {
		return "GUID " + n.GUID.String()
	}
	return fmt.Sprint("ID ", n.ID)
}

// Frame is a key or a value that names a schema.
type Frame struct {
	Name Name
	// afterName is the rest of whichever had the name. If that was a header, data follows it.
	afterName, data []byte
	inHeader        bool
}

// Unframe finds the name in a header or, if that is nil, in front of the data.
func Unframe(data, header []byte) (f Frame, err error) {
	named := data
	if header != nil {
		named, f.data, f.inHeader = header, data, true
	}
	if len(named) >= guidBytes && named[0] == guidMagic {
		f.Name.GUID, f.afterName = uuid.UUID(named[1:guidBytes]), named[guidBytes:]
		return f, nil
	}
	f.Name.ID, f.afterName, err = splitID(named)
	return f, err
}

// splitID takes apart what begins with a schema's ID. Protobuf's message indexes are the start of the payload.
func splitID(value []byte) (id int32, payload []byte, err error) {
	switch {
	case len(value) < idBytes:
		return 0, nil, errTooShort
	case value[0] != idMagic:
		return 0, nil, errNoMagic
	}
	return int32(binary.BigEndian.Uint32(value[1:])), value[idBytes:], nil
}

// Payload returns what a frame holds for the schema that it names, in scratch if that takes a copy.
// A header may hold no part of the data, since no consumer would look for it there.
func (s *Schema) Payload(f Frame, scratch *[]byte) ([]byte, error) {
	file, hasIndexes := s.language.(*protoSchema)
	switch {
	case !f.inHeader:
		return f.afterName, nil
	case !hasIndexes && len(f.afterName) == 0:
		return f.data, nil
	case !hasIndexes || len(f.afterName) == 0:
		return nil, errBadHeader
	}
	if _, rest, err := file.choose(f.afterName); err != nil {
		return nil, err
	} else if len(rest) > 0 {
		return nil, errBadHeader
	}
	*scratch = append(append((*scratch)[:0], f.afterName...), f.data...)
	return *scratch, nil
}
