package meta

import (
	"bytes"
	"testing"
)

// FuzzDumpEntries starts behind the checksum, which no mutation would get past.
func FuzzDumpEntries(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00a\x02\x00\x00\x00bc\x01\x00\x00\x00d\x00\x00\x00\x00"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, entries []byte) {
		all, err := parseDumpEntries(entries)
		if err != nil {
			return
		}
		var dump bytes.Buffer
		if err := writeDump(&dump, all); err != nil {
			t.Fatal(err)
		}
		if got := dump.Bytes()[1+len(dumpMagic) : dump.Len()-checksumBytes]; !bytes.Equal(got, entries) {
			t.Fatalf("%q was written back as %q", entries, got)
		}
		if again, err := readDump(&dump); err != nil || len(again) != len(all) {
			t.Fatalf("%d entries were read back as %d: %v", len(all), len(again), err)
		}
	})
}
