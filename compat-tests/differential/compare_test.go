package differential

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A comparison lists the differences of two replies, each as "path: Kafka's value => Terrace's".
type comparison struct {
	ids idMap
	// Two times are the same if both were read from the clock since startMs.
	startMs     int64
	differences []string
}

func (c *comparison) note(path string, kafka, terrace any) {
	c.differences = append(c.differences, fmt.Sprintf("%s: %v => %v", path, kafka, terrace))
}

func (c *comparison) replies(api string, kafka, terrace kmsg.Response) {
	if kafka != nil && terrace != nil {
		c.values(api, "", reflect.ValueOf(kafka), reflect.ValueOf(terrace))
	} else if kafka != nil || terrace != nil {
		outcome := map[bool]string{true: "closed", false: "answered"}
		c.note(api, outcome[kafka == nil], outcome[terrace == nil])
	}
}

func (c *comparison) values(path, name string, kafka, terrace reflect.Value) {
	kafkaID, kafkaHasID := idOf(name, kafka)
	terraceID, terraceHasID := idOf(name, terrace)
	switch kind := kafka.Kind(); {
	case kafkaHasID && terraceHasID:
		if !c.ids.unify(kafkaID, terraceID) {
			c.note(path, kafkaID, terraceID)
		}
	case kind == reflect.Pointer && !kafka.IsNil() && !terrace.IsNil():
		c.values(path, name, kafka.Elem(), terrace.Elem())
	case kafka.Type() == reflect.TypeFor[sharedPartition]() && name == "":
		c.values(path, "Partition", reflect.ValueOf(delivered(kafka)), reflect.ValueOf(delivered(terrace)))
	case kind == reflect.Struct && name != "UnknownTags":
		for i := range kafka.NumField() {
			name := kafka.Type().Field(i).Name
			c.values(path+"."+name, name, kafka.Field(i), terrace.Field(i))
		}
	case name == "RecordBatches" && !kafka.IsNil() && !terrace.IsNil():
		c.elements(path, reflect.ValueOf(decodeBatches(kafka.Bytes())), reflect.ValueOf(decodeBatches(terrace.Bytes())))
	case kind == reflect.Slice && kafka.Type().Elem().Kind() == reflect.Struct && kafka.Len()+terrace.Len() > 0:
		c.elements(path, kafka, terrace)
	case strings.Contains(name, "Time") && c.isNow(kafka) && c.isNow(terrace):
	case show(name, kafka) != show(name, terrace):
		c.note(path, show(name, kafka), show(name, terrace))
	}
}

func (c *comparison) isNow(v reflect.Value) bool {
	return v.CanInt() && c.startMs <= v.Int() && v.Int() <= time.Now().UnixMilli()
}

// elements pairs the elements of two arrays by their names.
func (c *comparison) elements(path string, kafka, terrace reflect.Value) {
	unpaired := map[string][]reflect.Value{}
	for _, element := range terrace.Seq2() {
		name := elementName(element, func(own id) id { return c.ids.toKafka[own] })
		unpaired[name] = append(unpaired[name], element)
	}
	type pairing struct {
		name           string
		kafka, terrace reflect.Value
	}
	var pairs []pairing // Comparing may pair IDs, and so change names.
	for _, element := range kafka.Seq2() {
		name := elementName(element, func(own id) id { return c.ids.toKafka[c.ids.toTerrace[own]] })
		if len(unpaired[name]) == 0 {
			c.note(path+"["+name+"]", "present", "absent")
			continue
		}
		pairs, unpaired[name] = append(pairs, pairing{name, element, unpaired[name][0]}), unpaired[name][1:]
	}
	for name, rest := range unpaired {
		for range rest {
			c.note(path+"["+name+"]", "absent", "present")
		}
	}
	for _, p := range pairs {
		c.values(path+"["+p.name+"]", "", p.kafka, p.terrace)
	}
}

// nameFields are the fields that tell an element from its neighbours, best first.
var nameFields = []string{
	"Topic", "Group", "GroupID", "TransactionalID", "Key", "ResourceName", "Name", "User", "Mechanism", "MemberID", "TopicID", "ApiKey", "Partition",
	"FirstOffset", "RelativeOffset", "ProducerID",
}

func elementName(element reflect.Value, asKafkaID func(id) id) string {
	var kind string
	for _, name := range []string{"ResourceType", "Type"} {
		if v := element.FieldByName(name); v.CanInt() {
			kind = kmsg.ConfigResourceType(v.Int()).String() + " "
		}
	}
	for _, name := range nameFields {
		v := reflect.Indirect(element.FieldByName(name))
		if own, isID := idOf(name, v); isID {
			return fmt.Sprint(asKafkaID(own).value)
		}
		if v.IsValid() && (v.CanInt() || !v.IsZero()) {
			return kind + fmt.Sprint(v)
		}
	}
	return kind
}

func show(name string, v reflect.Value) string {
	switch kind := v.Kind(); {
	case (kind == reflect.Pointer || kind == reflect.Slice) && v.IsNil():
		return "null"
	case kind == reflect.Pointer:
		return show(name, v.Elem())
	case kind == reflect.String || v.Type() == reflect.TypeFor[[]byte]():
		return fmt.Sprintf("%.200q", v)
	case kind == reflect.Slice:
		var items []string
		for _, item := range v.Seq2() {
			items = append(items, show(name, item))
		}
		slices.Sort(items)
		return fmt.Sprint(items)
	case strings.HasSuffix(name, "ErrorCode") && v.Int() != 0:
		return kerr.TypedErrorForCode(int16(v.Int())).Message
	default:
		return fmt.Sprintf("%+v", v)
	}
}

// A storedBatch is a fetched batch without what depends on its producer's ID, on the time or on a compressor.
type storedBatch struct {
	FirstOffset int64
	Header      kmsg.RecordBatch
	Intact      bool
	Digest      uint32 // Of all the records, of which a difference shows only the beginning.
}

func decodeBatches(data []byte) (batches []storedBatch) {
	const codecBits = 7
	for len(data) > 0 {
		var b storedBatch
		if err := b.Header.ReadFrom(data); err != nil {
			return append(batches, storedBatch{FirstOffset: -1}) // A batch that was cut short.
		}
		size := batchLengthEnd + int(b.Header.Length)
		records, err := kgo.DefaultDecompressor().Decompress(b.Header.Records, kgo.CompressionCodecType(b.Header.Attributes&codecBits))
		b.Intact = err == nil && checksum(data[:size]) == binary.BigEndian.Uint32(data[batchCRCAt:])
		b.FirstOffset, b.Digest = b.Header.FirstOffset, checksum(append(make([]byte, batchCRCAt+4), records...))
		b.Header.CRC, b.Header.Length, b.Header.Records = 0, 0, records
		batches, data = append(batches, b), data[size:]
	}
	return batches
}
