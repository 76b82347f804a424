package parquet

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode"

	parquetgo "github.com/parquet-go/parquet-go"

	"github.com/terrace/terrace/offload/schema"
)

const (
	maxColumnNameBytes = 200
	decimalBytes       = 16
)

// kindSuffixes end the names of the columns that a reader could not merge with others. Files are
// written apart, and a field may change its type between them. What has no suffix widens from
// boolean to long, double and string, so any set of files reads as one table.
var kindSuffixes = map[schema.Kind]string{
	schema.KindJSON: "__json", schema.KindBytes: "__bytes", schema.KindDate: "__date",
	schema.KindTimestamp: "__timestamp", schema.KindDecimal: "__decimal",
}

// column is a typed column. All are optional.
type column struct {
	name  string
	kind  schema.Kind
	scale int
}

// columnName is in lower case, since readers fold it, and has two underscores only before a suffix.
// It is none of taken, and is added to that.
func columnName(field schema.Column, taken map[string]bool) string {
	words := strings.FieldsFunc(strings.ToLower(strings.Join(field.Path, "_")), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
	stem := strings.Join(words, "_")
	if stem = strings.TrimRight(strings.ToValidUTF8(stem[:min(len(stem), maxColumnNameBytes)], ""), "_"); stem == "" {
		stem = "decoded"
	}
	suffix := kindSuffixes[field.Kind]
	if field.Kind == schema.KindDecimal {
		suffix += strconv.Itoa(field.Scale)
	}
	name := "value_" + stem + suffix
	for n := 2; taken[name]; n++ {
		name = fmt.Sprintf("value_%s_%d%s", stem, n, suffix)
	}
	taken[name] = true
	return name
}

// widen relies on the order of the kinds that have no suffix.
func (c *column) widen(kind schema.Kind) { c.kind = max(c.kind, kind) }

func (c column) node() parquetgo.Node {
	switch c.kind {
	case schema.KindBoolean:
		return parquetgo.Leaf(parquetgo.BooleanType)
	case schema.KindLong:
		return parquetgo.Int(64)
	case schema.KindDouble:
		return parquetgo.Leaf(parquetgo.DoubleType)
	case schema.KindString:
		return parquetgo.String()
	case schema.KindBytes:
		return parquetgo.Leaf(parquetgo.ByteArrayType)
	case schema.KindDate:
		return parquetgo.Date()
	case schema.KindTimestamp:
		return parquetgo.Timestamp(parquetgo.Microsecond)
	case schema.KindDecimal:
		return parquetgo.Decimal(c.scale, schema.MaxDecimalDigits, parquetgo.FixedLenByteArrayType(decimalBytes))
	}
	return parquetgo.JSON()
}

// cell converts a field of a decoded value. What the column's type cannot hold is null.
func (c column) cell(value json.RawMessage) (null parquetgo.Value) {
	text := string(value)
	switch {
	case text == "null":
		return null
	case c.kind == schema.KindJSON:
		return parquetgo.ByteArrayValue(value)
	case value[0] == '"':
		_ = json.Unmarshal(value, &text) // It is a string.
	case (text == "true" || text == "false") && (c.kind == schema.KindLong || c.kind == schema.KindDouble):
		text = map[string]string{"true": "1", "false": "0"}[text]
	}
	switch c.kind {
	case schema.KindBoolean:
		return parquetgo.BooleanValue(text == "true")
	case schema.KindString:
		return parquetgo.ByteArrayValue([]byte(text))
	case schema.KindLong:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return parquetgo.Int64Value(n)
		} else if n := scaled(value, 0); n != nil && n.IsInt64() { // JSON Schema takes 1.0 for an integer.
			return parquetgo.Int64Value(n.Int64())
		}
	case schema.KindDouble:
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return parquetgo.DoubleValue(f)
		}
	case schema.KindBytes:
		if data, err := base64.StdEncoding.DecodeString(text); err == nil {
			return parquetgo.ByteArrayValue(data)
		}
	case schema.KindDate:
		if t, err := time.Parse(time.DateOnly, text); err == nil {
			return parquetgo.Int32Value(int32(t.UnixMilli() / dayMs))
		}
	case schema.KindTimestamp:
		if t, err := time.Parse(time.RFC3339Nano, text); err == nil {
			return parquetgo.Int64Value(t.UnixMicro())
		}
	case schema.KindDecimal:
		if n := scaled(value, c.scale); n != nil && n.CmpAbs(powerOfTen(schema.MaxDecimalDigits)) < 0 {
			twosComplement := n.Mod(n, new(big.Int).Lsh(big.NewInt(1), 8*decimalBytes))
			return parquetgo.FixedLenByteArrayValue(twosComplement.FillBytes(make([]byte, decimalBytes)))
		}
	}
	return null
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// scaled returns a JSON number times ten to the scale, or nil if that is no integer.
func scaled(number json.RawMessage, scale int) *big.Int {
	n, ok := new(big.Rat).SetString(string(number))
	if !ok || !n.Mul(n, new(big.Rat).SetInt(powerOfTen(scale))).IsInt() {
		return nil
	}
	return n.Num()
}
