package harness

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"syscall"
	"time"
)

// Process is a server that can be killed, paused and started again. All its runs append to one log.
type Process struct {
	Name string

	command func() Command              // Asked at each start.
	ready   func(context.Context) error // Nil once the server serves.
	log     *os.File
	current *execution // Nil while the server is meant to be down.
}

// execution is one run of a Process.
type execution struct {
	process *os.Process
	done    chan struct{}
	err     error // Set before done is closed.
}

func (e *execution) ended() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

// NewProcess returns a program that is not started. It is ready once readyURL answers with status 200, or at once if
// that is empty. Take its directories and ports first, so that it is killed before they go.
func NewProcess(t T, name string, command Command, readyURL string) *Process {
	t.Helper()
	ready := func(context.Context) error { return nil }
	if readyURL != "" {
		ready = answersOK(readyURL)
	}
	return newProcess(t, name, func() Command { return command }, ready)
}

// newProcess must be called after the server's directory and ports were taken, so that it is killed before they go.
func newProcess(t T, name string, command func() Command, ready func(context.Context) error) *Process {
	t.Helper()
	file, err := os.CreateTemp("", "terrace-compat-"+name+"-*.log")
	Check(t, "making a log", err)
	p := &Process{Name: name, command: command, ready: ready, log: file}
	t.Cleanup(func() {
		p.Kill(t)
		file.Close()
		if t.Failed() {
			t.Logf("the log of %s is kept in %s, and ends:\n%s", name, file.Name(), tail([]byte(p.Log())))
		} else {
			os.Remove(file.Name())
		}
	})
	return p
}

// Log returns all that the server has printed, in every run.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.log.Name())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Running reports whether the server was started and has not exited. A paused server is running.
func (p *Process) Running() bool {
	return p.current != nil && !p.current.ended()
}

// PID returns the process ID of a server that was started.
func (p *Process) PID() int {
	return p.current.process.Pid
}

// Launch starts the server and does not wait for it: members of a cluster need each other to become ready.
func (p *Process) Launch(t T) {
	t.Helper()
	if p.current != nil {
		t.Fatalf("%s was started twice", p.Name)
	}
	command := p.command()
	p.note("starting " + command.String())
	cmd := command.build(context.Background())
	cmd.Stdout, cmd.Stderr = p.log, p.log
	exited, err := spawn(cmd)
	Check(t, "starting "+p.Name, err)
	run := &execution{process: cmd.Process, done: make(chan struct{})}
	go func() {
		run.err = <-exited
		close(run.done)
	}()
	p.current = run
}

// AwaitReady waits until the server serves, and fails at once if it exits.
func (p *Process) AwaitReady(t T) {
	t.Helper()
	Eventually(t, p.Name+" to serve", func(ctx context.Context) error {
		if !p.Running() {
			t.Fatalf("%s exited before it served", p.Name)
		}
		return p.ready(ctx)
	})
}

// Start launches the server and waits until it serves.
func (p *Process) Start(t T) {
	t.Helper()
	p.Launch(t)
	p.AwaitReady(t)
}

// Kill is `kill -9`, and returns when the process is gone. It does nothing to a server that is meant to be down.
func (p *Process) Kill(t T) {
	t.Helper()
	if p.current == nil {
		return
	}
	run := p.current
	p.signal(t, syscall.SIGKILL)
	<-run.done
	p.current = nil
}

// Stop sends SIGTERM and requires the server to exit with status 0.
func (p *Process) Stop(t T) {
	t.Helper()
	p.signal(t, syscall.SIGTERM)
	Check(t, p.Name+" after SIGTERM", p.AwaitExit(t))
}

// AwaitExit waits for a server that is expected to exit by itself, and returns how it did: nil for status 0.
func (p *Process) AwaitExit(t T) error {
	t.Helper()
	run := p.current
	select {
	case <-run.done:
	case <-time.After(Patience):
		p.signal(t, syscall.SIGQUIT) // Go and Java both log their stacks.
		time.Sleep(time.Second)
		t.Fatalf("%s did not exit within %v", p.Name, Patience)
	}
	p.current = nil
	return run.err
}

// Pause freezes the server with SIGSTOP. Its sockets stay open.
func (p *Process) Pause(t T) {
	t.Helper()
	p.signal(t, syscall.SIGSTOP)
}

// Resume lets a paused server go on.
func (p *Process) Resume(t T) {
	t.Helper()
	p.signal(t, syscall.SIGCONT)
}

func (p *Process) signal(t T, signal syscall.Signal) {
	t.Helper()
	if p.current == nil {
		t.Fatalf("%s is not started, so it cannot be sent %q", p.Name, signal)
	}
	p.note("signal: " + signal.String())
	if p.current.ended() || p.current.process.Signal(signal) != nil {
		<-p.current.done
		t.Errorf("%s had exited by itself: %v", p.Name, p.current.err)
	}
}

// note puts what the harness did into the server's own log, where its effects are.
func (p *Process) note(event string) {
	_, _ = fmt.Fprintf(p.log, "--- %s %s\n", time.Now().UTC().Format(time.RFC3339Nano), event)
}

// startAll launches those of the servers that are down, and then waits for all of them.
func startAll(t T, servers []*Process) {
	t.Helper()
	for _, p := range servers {
		if p.current == nil {
			p.Launch(t)
		}
	}
	for _, p := range servers {
		p.AwaitReady(t)
	}
}

// answersOK returns a readiness check that wants status 200 from url.
func answersOK(url string) func(context.Context) error { return answersOKTo(http.DefaultClient, url) }

func answersOKTo(client *http.Client, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		request.Close = true
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answers %s", url, response.Status)
		}
		return nil
	}
}
