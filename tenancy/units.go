package tenancy

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Unlimited is the size, count or duration that means no limit. Adding to it overflows.
const Unlimited = math.MaxInt64

const (
	unlimitedText = "unlimited"
	day           = 24 * time.Hour
)

var (
	errNotSize  = errors.New("write a size such as 512MiB, 10GB or unlimited")
	errNotTime  = errors.New("write a time with its unit, such as 90s, 30m, 36h, 7d or unlimited")
	errNotCount = errors.New("write a whole number")

	timeTerm  = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([a-zA-Z]+) *`)
	timeUnits = map[string]time.Duration{
		"ms": time.Millisecond,
		"s":  time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
		"y": 365 * day, "year": 365 * day, "years": 365 * day,
	}
)

// ParseSize reads bytes as people type them: 10GiB, 10G, "10 GB" or unlimited.
func ParseSize(text string) (int64, error) {
	if strings.EqualFold(text, unlimitedText) {
		return Unlimited, nil
	}
	// The library drops commas, and so would read a decimal comma's 1,5G as 15G.
	size, err := humanize.ParseBytes(text)
	if err != nil || size >= Unlimited || strings.Contains(text, ",") {
		return 0, errNotSize
	}
	return int64(size), nil
}

// formatSize is exact: ParseSize returns the same number.
func formatSize(size int64) string {
	if size == Unlimited {
		return unlimitedText
	}
	units := []struct {
		bytes int64
		name  string
	}{
		{1 << 50, "PiB"}, {1e15, "PB"}, {1 << 40, "TiB"}, {1e12, "TB"}, {1 << 30, "GiB"}, {1e9, "GB"},
		{1 << 20, "MiB"}, {1e6, "MB"}, {1 << 10, "KiB"}, {1e3, "kB"},
	}
	for _, unit := range units {
		if size > 0 && size%unit.bytes == 0 {
			return strconv.FormatInt(size/unit.bytes, 10) + unit.name
		}
	}
	return strconv.FormatInt(size, 10) + "B"
}

// ParseTime reads a duration as people type it: 90s, 1.5h, 1d12h, "7 days", 0 or unlimited.
// It rounds to milliseconds.
func ParseTime(text string) (time.Duration, error) {
	switch {
	case strings.EqualFold(text, unlimitedText):
		return Unlimited, nil
	case text == "0":
		return 0, nil
	case text == "":
		return 0, errNotTime
	}
	var totalMs float64
	for text != "" {
		term := timeTerm.FindStringSubmatch(text)
		if term == nil || term[2] == "M" { // Whoever types 6M may mean months.
			return 0, errNotTime
		}
		number, err := strconv.ParseFloat(term[1], 64)
		unit, known := timeUnits[strings.ToLower(term[2])]
		if err != nil || !known {
			return 0, errNotTime
		}
		totalMs += number * float64(unit.Milliseconds())
		text = text[len(term[0]):]
	}
	if totalMs >= float64(Unlimited/time.Millisecond) {
		return 0, errNotTime
	}
	return time.Duration(math.Round(totalMs)) * time.Millisecond, nil
}

// formatTime is exact for whole milliseconds.
func formatTime(d time.Duration) string {
	switch d {
	case Unlimited:
		return unlimitedText
	case 0:
		return "0"
	}
	for _, name := range []string{"d", "h", "m", "s"} {
		if unit := timeUnits[name]; d%unit == 0 {
			return strconv.FormatInt(int64(d/unit), 10) + name
		}
	}
	return strconv.FormatInt(d.Milliseconds(), 10) + "ms"
}

func parseCount(text string) (int64, error) {
	if strings.EqualFold(text, unlimitedText) {
		return Unlimited, nil
	}
	count, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, errNotCount
	}
	return count, nil
}

func formatCount(count int64) string {
	if count == Unlimited {
		return unlimitedText
	}
	return strconv.FormatInt(count, 10)
}
