// Package doctor examines a node's configuration, its machine and its cluster, and says what to do
// about each fault.
//
// It works whether the node runs or not. It changes none of the node's files, takes no lock, binds no
// port and makes no directory: its one write on this machine is to a file whose name it has
// already removed. Nothing that it does is durable, and any number of examinations may run at once.
package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/terrace/terrace/internal/node"
)

// Level says how bad a finding is.
type Level string

// The levels of a finding.
const (
	OK      Level = "ok"
	Skipped Level = "skipped" // The check could not be made.
	Warning Level = "warning" // The node works, but slowly or with a risk.
	Failure Level = "failure" // The node will not start, or something that it must do fails.
)

// Finding is the outcome of one check on one thing.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	// Remedy is empty only at the level OK.
	Remedy string `json:"remedy,omitempty"`
}

// Options say what to examine.
type Options struct {
	Config  node.Config
	Machine Machine
	// Connect returns the way to the cluster's API, for a node that is so configured.
	Connect func(node.Preview) (API, error)
	// Progress is told the name of each check as it begins.
	Progress func(check string)
}

// An exam gathers findings.
type exam struct {
	Options
	node     node.Preview
	running  bool
	check    string
	findings []Finding
}

// Examine makes every check. It fails only if the context ends.
func Examine(ctx context.Context, options Options) ([]Finding, error) {
	e := &exam{Options: options, check: "configuration"}
	var err error
	if e.node, err = options.Config.Preview(); err != nil {
		e.report(Failure, "Correct that, since `terrace serve` would refuse it, and run the doctor again.", "%v", err)
		return e.findings, nil
	}
	e.ok("node %d, with the roles %s", e.node.NodeID, e.node.Roles)
	for _, check := range []struct {
		name string
		run  func(context.Context)
	}{
		{"directories", e.directories}, {"fsync", e.fsync}, {"devices", e.devices},
		{"open files", e.openFiles}, {"kernel", e.kernel},
		{"addresses", e.addresses}, {"certificates", e.certificates}, {"cluster", e.cluster},
	} {
		e.begin(check.name)
		if check.run(ctx); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	return e.findings, nil
}

func (e *exam) begin(check string) {
	if e.check = check; e.Progress != nil {
		e.Progress(check)
	}
}

func (e *exam) report(level Level, remedy, format string, args ...any) {
	e.findings = append(e.findings, Finding{e.check, level, fmt.Sprintf(format, args...), remedy})
}

func (e *exam) ok(format string, args ...any) { e.report(OK, "", format, args...) }

// okIfSilent reports success if the check has found nothing else.
func (e *exam) okIfSilent(format string, args ...any) {
	if e.findings[len(e.findings)-1].Check != e.check {
		e.ok(format, args...)
	}
}

func brief(d time.Duration) time.Duration { return d.Round(10 * time.Microsecond) }
