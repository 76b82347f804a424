package harness

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// The S3 credentials of every MinIO that the harness starts, and of every process's environment.
const (
	accessKey = "test"
	secretKey = "testsecret"
)

// tailBytes is how much of a log or an output goes into a failure's message.
const tailBytes = 6 << 10

// Command is a program to run.
type Command struct {
	Path    string
	Args    []string
	Env     []string // NAME=value, added to a cleaned copy of this process's environment.
	Dir     string
	Stdin   io.Reader
	Timeout time.Duration // For Output and Run. Zero means Patience.
}

func (c Command) String() string {
	return strings.Join(append([]string{c.Path}, c.Args...), " ")
}

// Output runs the command to its end and returns its standard output. The error holds the end of both outputs.
func (c Command) Output(ctx context.Context) (string, error) {
	timeout := c.Timeout
	if timeout == 0 {
		timeout = Patience
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var stdout, stderr bytes.Buffer
	cmd := c.build(ctx)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	exited, err := spawn(cmd)
	if err == nil {
		err = <-exited
	}
	if err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", c, err, tail(stdout.Bytes()), tail(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// Run is Output for a command that must succeed.
func (c Command) Run(t T) string {
	t.Helper()
	output, err := c.Output(t.Context())
	if err != nil {
		t.Fatalf("%v", err)
	}
	return output
}

// build gives the child a process group, so that ending ctx also ends whatever a shell has started.
func (c Command) build(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Dir, cmd.Stdin = c.Dir, c.Stdin
	cmd.Env = append(cleanEnvironment(), c.Env...)
	cmd.SysProcAttr = childAttributes()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// cleanEnvironment keeps the developer's own settings and cloud account away from the servers under test.
func cleanEnvironment() []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"AWS_", "ETCD_", "KCAT_", "KGO_", "MINIO_", "TERRACE_"}, func(prefix string) bool {
			return strings.HasPrefix(variable, prefix)
		})
	})
	return append(env,
		"AWS_ACCESS_KEY_ID="+accessKey, "AWS_SECRET_ACCESS_KEY="+secretKey, "AWS_REGION=us-east-1",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull,
		"KCAT_CONFIG="+os.DevNull)
}

// spawn starts cmd and returns a channel that gets the result of waiting for it. Linux sends the parent-death signal
// when the starting thread ends, so that thread is held for as long as the child lives.
func spawn(cmd *exec.Cmd) (<-chan error, error) {
	started, exited := make(chan error), make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			exited <- cmd.Wait()
		}
	}()
	return exited, <-started
}

func tail(text []byte) []byte {
	return text[max(0, len(text)-tailBytes):]
}
