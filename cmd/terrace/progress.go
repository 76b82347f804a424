package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"
)

// progressEvery spaces the notes on work that takes long. Shorter work has none.
const progressEvery = 10 * time.Second

// showStatus replaces the last line of a terminal. A pipe or a log gets nothing.
func showStatus(cmd *cobra.Command, format string, args ...any) {
	if out := cmd.ErrOrStderr(); isTerminal(out) {
		_, _ = io.WriteString(out, "\r\x1b[K"+printable(fmt.Sprintf(format, args...)))
	}
}

// showProgress notes at intervals what a command is doing, until stop is called.
func showProgress(cmd *cobra.Command, doing func() string) (stop func()) {
	began := time.Now()
	return reportEvery(progressEvery, func() {
		showStatus(cmd, "")
		note(cmd, "%v: %s", time.Since(began).Round(time.Second), doing())
	})
}

// position is how far a file has been read or written, or zero for a pipe.
func position(file *os.File) int64 {
	offset, _ := file.Seek(0, io.SeekCurrent)
	return offset
}

// reportEvery calls report from a goroutine of its own, until the function that it returns is called.
func reportEvery(period time.Duration, report func()) (stop func()) {
	var reporting sync.WaitGroup
	stopped, ticker := make(chan struct{}), time.NewTicker(period)
	reporting.Go(func() {
		for {
			select {
			case <-ticker.C:
				report()
			case <-stopped:
				return
			}
		}
	})
	return func() {
		ticker.Stop()
		close(stopped)
		reporting.Wait()
	}
}
