package archive

import (
	"time"

	"github.com/terrace/terrace/internal/recordbatch"
)

// Record is a Kafka record. A nil Key or Value is null, which differs from empty.
// The bytes may be kept, but not written to.
type Record struct {
	Offset     int64
	Time       time.Time // Zero if the producer gave none.
	Key, Value []byte
	Headers    []Header
	Aborted    bool // Its transaction was aborted. Only Filter.Aborted yields such records.
}

// Header returns the value of the record's last header with a key, or nil if that is null or absent.
func (r Record) Header(key string) (value []byte) {
	for _, header := range r.Headers {
		if header.Key == key {
			value = header.Value
		}
	}
	return value
}

// Header is one of a record's headers.
type Header struct {
	Key   string
	Value []byte
}

func timeOf(timestampMs int64) time.Time {
	if timestampMs == -1 {
		return time.Time{}
	}
	return time.UnixMilli(timestampMs).UTC()
}

func publicRecord(stored recordbatch.Record) Record {
	record := Record{Offset: stored.Offset, Time: timeOf(stored.Timestamp), Key: stored.Key, Value: stored.Value}
	for _, header := range stored.Headers {
		record.Headers = append(record.Headers, Header(header))
	}
	return record
}
