package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

// shell returns a server that runs a script, and is ready once it has printed "up".
func shell(t T, script string) *Process {
	var p *Process
	p = newProcess(t, "shell", func() Command { return Command{Path: "/bin/sh", Args: []string{"-c", script}} },
		func(context.Context) error {
			if !strings.Contains(p.Log(), "\nup\n") {
				return errors.New("not up")
			}
			return nil
		})
	return p
}

func TestServerEndsWithItsScope(t *testing.T) {
	var pid int
	var log, dir string
	Within(t, "the scope", func(t T) {
		dir = TempDir(t)
		p := shell(t, "echo up; exec sleep 600")
		p.Start(t)
		p.Pause(t)
		pid, log = p.PID(), p.log.Name()
	})
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("probing the process: got %v, want ESRCH", err)
	}
	for _, path := range []string{log, dir} {
		if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s was left behind", path)
		}
	}
}

func TestCrashFailsTheScopeAndKeepsTheLog(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	var said strings.Builder
	var p *Process
	passed := run(t.Context(), func(format string, args ...any) { fmt.Fprintf(&said, format+"\n", args...) }, func(t T) {
		p = shell(t, "exit 3")
		p.Launch(t)
		<-p.current.done
	})
	if passed || !strings.Contains(said.String(), "exited by itself: exit status 3") {
		t.Errorf("passed: %v, after saying:\n%s", passed, said.String())
	}
	if _, err := os.Stat(p.log.Name()); err != nil {
		t.Errorf("the log was not kept: %v", err)
	}
}

func TestReservedPortIsNotGivenTwice(t *testing.T) {
	if port := freePorts(t, 2); reserve(t, port) || reserve(t, port+1) {
		t.Errorf("port %d or the next was reserved twice", port)
	}
}
