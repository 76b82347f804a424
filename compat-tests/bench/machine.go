package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/terrace/terrace/compat-tests/harness"
)

// usage is what some processes have taken, in all, at one moment.
type usage struct {
	at          time.Time
	cpuSeconds  float64
	residentMiB float64
}

func usageOf(t harness.T, processes []*harness.Process) usage {
	total := usage{at: time.Now()}
	for _, p := range processes {
		if !p.Running() {
			continue
		}
		proc, err := procfs.NewProc(p.PID())
		harness.Check(t, "finding "+p.Name, err)
		stat, err := proc.Stat()
		harness.Check(t, "reading the usage of "+p.Name, err)
		total.cpuSeconds += stat.CPUTime()
		total.residentMiB += float64(stat.ResidentMemory()) / (1 << 20)
	}
	return total
}

// peakMiB is the most memory that any one of the processes has had resident since it started.
func peakMiB(t harness.T, processes []*harness.Process) (peak float64) {
	for _, p := range processes {
		if !p.Running() {
			continue
		}
		proc, err := procfs.NewProc(p.PID())
		harness.Check(t, "finding "+p.Name, err)
		status, err := proc.NewStatus()
		harness.Check(t, "reading the memory of "+p.Name, err)
		peak = max(peak, float64(status.VmHWM)/(1<<20))
	}
	return peak
}

// coresSince returns how many cores were busy on average.
func (u usage) coresSince(before usage) float64 {
	return (u.cpuSeconds - before.cpuSeconds) / u.at.Sub(before.at).Seconds()
}

var modelName = regexp.MustCompile(`model name\s*: (.+)`)

func describeMachine(t harness.T, dir string) string {
	proc, err := procfs.NewDefaultFS()
	harness.Check(t, "the benchmarks need Linux", err)
	cpus, err := os.ReadFile("/proc/cpuinfo") // procfs's reader of this does not compile for macOS.
	harness.Check(t, "reading the processor's name", err)
	processor := runtime.GOARCH
	if model := modelName.FindSubmatch(cpus); model != nil {
		processor = string(model[1])
	}
	memory, err := proc.Meminfo()
	harness.Check(t, "reading the memory's size", err)
	var name unix.Utsname
	harness.Check(t, "reading the kernel's version", unix.Uname(&name))
	fileSystem := strings.Fields(harness.Command{Path: "df", Args: []string{"--output=fstype", dir}}.Run(t))
	return fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s, %s, %s", runtime.NumCPU(), processor,
		float64(*memory.MemTotal)/(1<<20), unix.ByteSliceToString(name.Release[:]), fileSystem[len(fileSystem)-1], runtime.Version())
}
