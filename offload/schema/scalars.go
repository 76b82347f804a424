package schema

import (
	"encoding/base64"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// How scalars appear in decoded JSON, whichever language they come from.

const (
	// A longer decimal is shown as bytes: printing it would take more than linear time.
	maxDecimalBytes, maxDecimalScale = 64, 150

	// RFC 3339 has the years 1 to 9999. A time outside them is shown as it is encoded.
	firstSecond, lastSecond = -62_135_596_800, 253_402_300_799
	secondsPerDay           = 24 * 60 * 60
)

// appendString quotes text that is UTF-8, and escapes only what JSON demands.
func appendString[T string | []byte](dst []byte, text T) []byte {
	dst = append(dst, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c >= ' ':
			dst = append(dst, c)
		case c >= '\b' && c <= '\r' && c != '\v':
			dst = append(dst, '\\', "btn fr"[c-'\b'])
		default:
			dst = fmt.Appendf(dst, `\u%04X`, c)
		}
	}
	return append(dst, '"')
}

func appendBytes(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

func appendFloat(dst []byte, value float64, bits int) []byte {
	switch size := math.Abs(value); {
	case math.IsNaN(value):
		return append(dst, `"NaN"`...)
	case math.IsInf(value, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(value, -1):
		return append(dst, `"-Infinity"`...)
	case size != 0 && size < 1e-6 || size >= 1e21:
		return strconv.AppendFloat(dst, value, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, value, 'f', -1, bits)
}

// appendTime reports false, and appends nothing, for a time that RFC 3339 cannot write.
func appendTime(dst []byte, seconds, nanoseconds int64, layout string) ([]byte, bool) {
	t := time.Unix(seconds, nanoseconds).UTC()
	if t.Unix() < firstSecond || t.Unix() > lastSecond {
		return dst, false
	}
	return append(t.AppendFormat(append(dst, '"'), layout), '"'), true
}

// appendDecimal writes a big-endian two's-complement integer, divided by ten to the scale.
func appendDecimal(dst, unscaled []byte, scale int) []byte {
	if len(unscaled) > maxDecimalBytes || scale > maxDecimalScale || scale < -maxDecimalScale {
		return appendBytes(dst, unscaled)
	}
	n := new(big.Int).SetBytes(unscaled)
	if len(unscaled) > 0 && unscaled[0] >= 0x80 {
		n.Sub(new(big.Int).Lsh(big.NewInt(1), uint(8*len(unscaled))), n)
		dst = append(dst, '-')
	}
	digits := n.String()
	if scale <= 0 {
		if dst = append(dst, digits...); scale < 0 {
			dst = strconv.AppendInt(append(dst, 'e'), int64(-scale), 10)
		}
		return dst
	}
	digits = strings.Repeat("0", max(0, scale+1-len(digits))) + digits
	point := len(digits) - scale
	return append(append(append(dst, digits[:point]...), '.'), digits[point:]...)
}
