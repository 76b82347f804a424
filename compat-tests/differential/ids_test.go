package differential

import (
	"encoding/binary"
	"hash/crc32"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// idKinds has the fields whose values each server makes up, and the kind of thing that they name.
var idKinds = map[string]string{
	"TopicID": "topic", "ProducerID": "producer", "ProducerIDFilters": "producer", "MemberID": "member", "LeaderID": "member",
	"SessionID": "session", "ClusterID": "cluster", "Port": "port",
}

type id struct {
	kind  string
	value any
}

// idOf returns false for a value that stands for none.
func idOf(name string, v reflect.Value) (id, bool) {
	v = reflect.Indirect(v)
	kind := idKinds[name]
	if kind == "" || !v.IsValid() || v.Kind() == reflect.Slice || name == "LeaderID" && v.CanInt() { // That is a broker.
		return id{}, false
	}
	if kind == "producer" {
		return id{kind, v.Interface()}, v.Int() >= 0
	}
	return id{kind, v.Interface()}, !v.IsZero() && (!v.CanInt() || v.Int() > 0)
}

// An idMap pairs Kafka's IDs with Terrace's, one to one.
type idMap struct {
	toTerrace, toKafka map[id]id
}

// unify pairs two IDs that are both new, and reports whether they are a pair.
func (m idMap) unify(kafka, terrace id) bool {
	_, kafkaKnown := m.toTerrace[kafka]
	if _, terraceKnown := m.toKafka[terrace]; !kafkaKnown && !terraceKnown {
		m.toTerrace[kafka], m.toKafka[terrace] = terrace, kafka
	}
	return m.toTerrace[kafka] == terrace
}

// translate returns a copy of a request with Terrace's IDs.
func (m idMap) translate(req kmsg.Request) (kmsg.Request, error) {
	translated := kmsg.RequestForKey(req.Key())
	translated.SetVersion(req.GetVersion())
	if err := translated.ReadFrom(req.AppendTo(nil)); err != nil {
		return nil, err
	}
	replace := func(name string, v reflect.Value) {
		if from, ok := idOf(name, v); ok && m.toTerrace[from] != (id{}) {
			reflect.Indirect(v).Set(reflect.ValueOf(m.toTerrace[from].value))
		}
	}
	visit(reflect.ValueOf(translated), func(_ reflect.Value, name string, field reflect.Value) {
		switch name {
		case "Records":
			field.SetBytes(m.translateBatch(field.Bytes()))
		case "ProducerIDFilters":
			for i := range field.Len() {
				replace(name, field.Index(i))
			}
		default:
			replace(name, field)
		}
	})
	return translated, nil
}

// Where a batch's header has its fields.
const (
	batchLengthEnd  = 12
	batchCRCAt      = 17
	batchProducerAt = 43
	batchHeaderEnd  = 61
)

func (m idMap) translateBatch(batch []byte) []byte {
	if len(batch) < batchHeaderEnd {
		return batch
	}
	to, known := m.toTerrace[id{"producer", int64(binary.BigEndian.Uint64(batch[batchProducerAt:]))}]
	if !known {
		return batch
	}
	batch = slices.Clone(batch)
	binary.BigEndian.PutUint64(batch[batchProducerAt:], uint64(to.value.(int64)))
	binary.BigEndian.PutUint32(batch[batchCRCAt:], checksum(batch))
	return batch
}

func checksum(batch []byte) uint32 {
	return crc32.Checksum(batch[batchCRCAt+4:], crc32.MakeTable(crc32.Castagnoli))
}
