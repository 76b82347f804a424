package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/terrace/terrace/internal/load"
)

// A replay beside another workload is another application, and so a process of its own. In this one, its garbage
// collections would count as the other's latency. The variable makes this program that process.
const replayerVariable = "BENCH_REPLAYER"

type replayOrder struct {
	Stored         *load.Stored
	BytesPerSecond float64
}

// startReplayer replays a topic over and over. stop returns the speed of each replay, in MB/s.
func startReplayer(ctx context.Context, order replayOrder) (stop func() (rounds, error), err error) {
	program, err := os.Executable()
	encoded, encodingErr := json.Marshal(order)
	if err = errors.Join(err, encodingErr); err != nil {
		return nil, err
	}
	var output bytes.Buffer
	child := exec.CommandContext(ctx, program)
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), replayerVariable+"="+string(encoded)), &output, os.Stderr
	input, err := child.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() (speeds rounds, err error) {
		if err := errors.Join(input.Close(), child.Wait()); err != nil {
			return nil, fmt.Errorf("the replay: %w", err)
		}
		err = json.Unmarshal(output.Bytes(), &speeds)
		return speeds, err
	}, child.Start()
}

// runReplayer goes on until its input ends.
func runReplayer(encoded string) error {
	var order replayOrder
	if err := json.Unmarshal([]byte(encoded), &order); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error ends it too.
		stop()
	}()
	var speeds rounds
	for ctx.Err() == nil {
		replayed, err := order.Stored.Replay(ctx, order.BytesPerSecond)
		if err != nil && ctx.Err() == nil {
			return err
		}
		if err == nil || len(speeds) == 0 {
			speeds = append(speeds, replayed.BytesPerSecond/1e6)
		}
	}
	return json.NewEncoder(os.Stdout).Encode(speeds)
}
