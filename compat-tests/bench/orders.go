package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/sr"
)

// An order is the record of the validate workloads: 15 values, of which nine are in three nested items.
type order struct {
	ID       string  `json:"id"`
	Customer string  `json:"customer"`
	PlacedMs int64   `json:"placed_ms"`
	Status   string  `json:"status"`
	Total    float64 `json:"total"`
	Note     string  `json:"note"`
	Items    []item  `json:"items"`
}

type item struct {
	SKU      string `json:"sku"`
	Quantity int64  `json:"quantity"`
	Cents    int64  `json:"cents"`
}

func randomOrder() order {
	o := order{
		ID: fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()), Customer: fmt.Sprint("customer-", rand.IntN(1e6)),
		PlacedMs: 1.7e12 + rand.Int64N(1e9), Status: "PAID", Total: float64(rand.IntN(1e5)) / 100, Note: "Leave it with the neighbour if nobody is in.",
	}
	for range 3 {
		o.Items = append(o.Items, item{fmt.Sprintf("sku-%08d", rand.IntN(1e8)), 1 + rand.Int64N(9), 1 + rand.Int64N(1e4)})
	}
	return o
}

// A format has the schema of an order, and writes what follows the schema's ID in a value.
type format struct {
	schema sr.Schema
	encode func([]byte, order) []byte
}

// paid is the number of that status in the enums.
const paid = 1

var avroOrders = format{
	schema: sr.Schema{Type: sr.TypeAvro, Schema: `{"type": "record", "name": "Order", "fields": [
		{"name": "id", "type": "string"}, {"name": "customer", "type": "string"}, {"name": "placed_ms", "type": "long"},
		{"name": "status", "type": {"type": "enum", "name": "Status", "symbols": ["NEW", "PAID"]}},
		{"name": "total", "type": "double"}, {"name": "note", "type": ["null", "string"]},
		{"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
			{"name": "sku", "type": "string"}, {"name": "quantity", "type": "int"}, {"name": "cents", "type": "long"}]}}}]}`},
	encode: func(b []byte, o order) []byte {
		number := func(n int64) { b = binary.AppendVarint(b, n) }
		text := func(s string) { b = append(binary.AppendVarint(b, int64(len(s))), s...) }
		text(o.ID)
		text(o.Customer)
		number(o.PlacedMs)
		number(paid)
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(o.Total))
		number(1) // The union's branch.
		text(o.Note)
		number(int64(len(o.Items)))
		for _, item := range o.Items {
			text(item.SKU)
			number(item.Quantity)
			number(item.Cents)
		}
		number(0) // The array's end.
		return b
	},
}

var protobufOrders = format{
	schema: sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3";
		message Order {
			string id = 1; string customer = 2; int64 placed_ms = 3; Status status = 4; double total = 5; string note = 6; repeated Item items = 7;
		}
		message Item { string sku = 1; int32 quantity = 2; int64 cents = 3; }
		enum Status { NEW = 0; PAID = 1; }`},
	encode: func(b []byte, o order) []byte {
		const varint, fixed64, delimited = 0, 1, 2
		number := func(b []byte, field byte, n int64) []byte {
			return binary.AppendUvarint(append(b, field<<3|varint), uint64(n))
		}
		text := func(b []byte, field byte, s string) []byte {
			return append(binary.AppendUvarint(append(b, field<<3|delimited), uint64(len(s))), s...)
		}
		b = append(b, 0) // The file's first message.
		b = number(number(text(text(b, 1, o.ID), 2, o.Customer), 3, o.PlacedMs), 4, paid)
		b = text(binary.LittleEndian.AppendUint64(append(b, 5<<3|fixed64), math.Float64bits(o.Total)), 6, o.Note)
		for _, item := range o.Items {
			b = text(b, 7, string(number(number(text(nil, 1, item.SKU), 2, item.Quantity), 3, item.Cents)))
		}
		return b
	},
}

var jsonOrders = format{
	schema: sr.Schema{Type: sr.TypeJSON, Schema: `{"type": "object", "required": ["id", "customer", "placed_ms", "status", "total", "items"],
		"additionalProperties": false, "properties": {
			"id": {"type": "string"}, "customer": {"type": "string"}, "placed_ms": {"type": "integer"}, "status": {"enum": ["NEW", "PAID"]},
			"total": {"type": "number"}, "note": {"type": ["null", "string"]},
			"items": {"type": "array", "items": {"type": "object", "required": ["sku", "quantity", "cents"], "properties": {
				"sku": {"type": "string"}, "quantity": {"type": "integer", "minimum": 1}, "cents": {"type": "integer"}}}}}}`},
	encode: func(b []byte, o order) []byte {
		text, _ := json.Marshal(o) // An order holds nothing that JSON cannot.
		return append(b, text...)
	},
}
