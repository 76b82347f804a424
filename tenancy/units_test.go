package tenancy

import (
	"testing"
	"time"
)

func TestSizesAsTyped(t *testing.T) {
	for text, want := range map[string]int64{
		"10GiB": 10 << 30, "10G": 10e9, "10 GB": 10e9, "64kib": 64 << 10, "1.5MiB": 3 << 19, "123": 123, "0": 0, "Unlimited": Unlimited,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v, want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "ten", "1,5G", "10 parsecs", "9EiB", "99999999999999999999"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %d, want an error", text, got)
		}
	}
}

func TestTimesAsTyped(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "36h": 36 * time.Hour, "7d": 7 * day, "7 days": 7 * day, "1d12h": 36 * time.Hour,
		"1.5h": 90 * time.Minute, "2W": 14 * day, "250ms": 250 * time.Millisecond, "0": 0, "unlimited": Unlimited,
	} {
		if got, err := ParseTime(text); got != want || err != nil {
			t.Errorf("ParseTime(%q) = %v, %v, want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "7", "-1", "-1h", "6M", "6mo", "d", "1h30", "300y"} {
		if got, err := ParseTime(text); err == nil {
			t.Errorf("ParseTime(%q) = %v, want an error", text, got)
		}
	}
}

// What is stored must read back as the same value, or a policy would change by being saved.
func FuzzCanonicalValuesReadBack(f *testing.F) {
	for _, seed := range []string{"10GiB", "1d12h", "1001", "1.0005s", "8191PiB", "9007199254740993", "b,a", "unlimited", "1e-9", "compact, delete"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, key := range Keys() {
			first, err := key.kind.parse(text)
			if err != nil {
				continue
			}
			if second, err := key.kind.parse(first.text); err != nil || second != first {
				t.Errorf("%s: %q gives %v, which reads back as %v, %v", key.Name, text, first, second, err)
			}
		}
	})
}
