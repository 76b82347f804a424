package main

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	diskWriteBytes = 1 << 20
	diskTime       = 2 * time.Second
)

// measureDiskLimit returns the bytes a second that each of three replicas could make durable on the one disk: a third
// of what three writers achieve with direct writes of 1 MiB, each synced.
func measureDiskLimit(t harness.T) (limit float64) {
	harness.Within(t, "measuring the disk", func(t harness.T) {
		// Mapped memory is aligned, as direct writes need.
		block, err := unix.Mmap(-1, 0, diskWriteBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
		harness.Check(t, "mapping memory", err)
		t.Cleanup(func() { harness.Check(t, "unmapping memory", unix.Munmap(block)) })
		_, _ = rand.Read(block) // It never fails.

		var written atomic.Int64
		var writers errgroup.Group
		dir, began := harness.TempDir(t), time.Now()
		for i := range clusterNodes {
			writers.Go(func() error {
				file, err := os.OpenFile(filepath.Join(dir, strconv.Itoa(i)), os.O_CREATE|os.O_WRONLY|directSynced, 0o600)
				if err != nil {
					return err
				}
				defer file.Close()
				for time.Since(began) < diskTime {
					if _, err := file.Write(block); err != nil {
						return err
					}
					written.Add(diskWriteBytes)
				}
				return nil
			})
		}
		harness.Check(t, "writing", writers.Wait())
		limit = float64(written.Load()) / time.Since(began).Seconds() / clusterNodes
	})
	return limit
}
