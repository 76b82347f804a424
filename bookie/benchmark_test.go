package bookie

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/terrace/terrace/internal/vfs"
)

// BenchmarkAdd makes entries durable on the disk of the temporary directory: one for each of some ledgers at a time.
func BenchmarkAdd(b *testing.B) {
	for _, shape := range []struct{ ledgers, bytes int }{{1, 100}, {64, 100}, {8, 128 << 10}} {
		b.Run(fmt.Sprintf("ledgers=%d/bytes=%d", shape.ledgers, shape.bytes), func(b *testing.B) {
			options, dir := testOptions(vfs.OS{}), b.TempDir()
			options.JournalDir, options.LedgerDirs = filepath.Join(dir, "journal"), []string{filepath.Join(dir, "ledgers")}
			bookie, err := Open(options)
			must(b, err)
			defer bookie.Close()
			done := make(outcomes, shape.ledgers)
			b.ReportAllocs()
			b.SetBytes(int64(shape.ledgers * shape.bytes))
			for id := EntryID(0); b.Loop(); id++ {
				for ledger := range LedgerID(shape.ledgers) {
					bookie.Add(testAdd(ledger+1, id, shape.bytes), done)
				}
				for range shape.ledgers {
					must(b, <-done)
				}
			}
		})
	}
}
