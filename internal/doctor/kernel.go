package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// wantedOpenFiles has room for all of a broker's 50,000 connections, and a bookie's files.
const wantedOpenFiles = 65536

func (e *exam) openFiles(context.Context) {
	switch limit, err := e.Machine.OpenFiles(); {
	case err != nil:
		e.report(Skipped, fmt.Sprintf("Check that `ulimit -Hn` is at least %d.", wantedOpenFiles), "the limit cannot be read: %v", err)
	case limit < wantedOpenFiles:
		e.report(Warning, fmt.Sprintf("Raise the node's hard limit to %d or more, with LimitNOFILE= in its unit or `ulimit -n`.", wantedOpenFiles),
			"a process that is started from here may open %d files, and each client takes one", limit)
	default:
		e.ok("a process that is started from here may open %d files", limit)
	}
}

// kernelSetting is a sysctl. Of one with several numbers, the last is judged.
type kernelSetting struct {
	name, wanted, harm string
	good               func(value uint64) bool
}

func atLeast(least uint64) func(uint64) bool {
	return func(value uint64) bool { return value >= least }
}

const swappiness = "vm.swappiness"

var kernelSettings = []kernelSetting{
	{"net.core.somaxconn", "4096", "connections are dropped when many clients return at once", atLeast(1024)},
	{"net.ipv4.tcp_rmem", "4096 131072 6291456", "a connection over a long distance is slow", atLeast(4 << 20)},
	{"net.ipv4.tcp_wmem", "4096 16384 4194304", "a connection over a long distance is slow", atLeast(4 << 20)},
	{"fs.file-max", "1048576", "the machine runs out of files before the node does", atLeast(wantedOpenFiles)},
	{"vm.overcommit_memory", "0", "an allocation can fail while memory is free", func(mode uint64) bool { return mode != 2 }},
	{swappiness, "1", "the node may be swapped out, and miss its heartbeats", func(value uint64) bool { return value <= 10 }},
}

func (e *exam) kernel(context.Context) {
	var read []string
	for _, s := range kernelSettings {
		fields := e.procFields("sys/" + strings.ReplaceAll(s.name, ".", "/"))
		if len(fields) == 0 || s.name == swappiness && !e.hasSwap() {
			continue
		}
		value, err := strconv.ParseUint(fields[len(fields)-1], 10, 64)
		if err != nil {
			continue
		}
		if read = append(read, s.name); !s.good(value) {
			e.report(Warning, fmt.Sprintf("Run `sysctl -w %s='%s'`, and keep that in /etc/sysctl.d.", s.name, s.wanted),
				"%s is %s, so %s", s.name, strings.Join(fields, " "), s.harm)
		}
	}
	if len(read) == 0 {
		e.report(Skipped, "Run production nodes on Linux, with /proc mounted.", "no setting can be read from /proc/sys")
	}
	e.okIfSilent("nothing is amiss in %s", strings.Join(read, ", "))
}

func (e *exam) procFields(path string) []string {
	text, _ := os.ReadFile(filepath.Join(e.Machine.Root, "proc", path)) // A kernel need not have it.
	return strings.Fields(string(text))
}

func (e *exam) hasSwap() bool {
	const headings = 5
	return len(e.procFields("swaps")) > headings
}
