package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/tenancy"
)

func variableOf(flag string) string {
	return "TERRACE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// switchWords are what people write for a flag that is on or off.
var switchWords = map[string]string{"yes": "true", "on": "true", "no": "false", "off": "false"}

// flagOrVariable reads one of the root's flags, past any of the same name that a command has.
func flagOrVariable(cmd *cobra.Command, name string) string {
	typed, _ := cmd.Root().PersistentFlags().GetString(name)
	return strings.TrimSpace(cmp.Or(typed, os.Getenv(variableOf(name))))
}

// switchedOn reports whether a command has a boolean flag, and it is on.
func switchedOn(cmd *cobra.Command, name string) bool {
	on, err := cmd.Flags().GetBool(name)
	return on && err == nil
}

// sizeFlag is a number of bytes, typed as a policy's is. Zero stands for the flag's default.
type sizeFlag int64

func (f *sizeFlag) Type() string   { return "size" }
func (f *sizeFlag) String() string { return "" }

func (f *sizeFlag) Set(text string) error {
	size, err := tenancy.ParseSize(text)
	if err == nil && size == 0 {
		err = errors.New("give a size above zero")
	}
	*f = sizeFlag(size)
	return err
}

// timeFlag is a length of time, typed as a policy's is.
type timeFlag struct {
	value *time.Duration
	typed string
}

func newTimeFlag(value *time.Duration, byDefault string) *timeFlag {
	f := &timeFlag{value: value}
	if err := f.Set(byDefault); err != nil {
		panic(err)
	}
	return f
}

func (f *timeFlag) Type() string   { return "duration" }
func (f *timeFlag) String() string { return f.typed }

func (f *timeFlag) Set(text string) (err error) {
	if *f.value, err = tenancy.ParseTime(text); err != nil || *f.value == tenancy.Unlimited {
		return errors.New("give a time that ends, such as 90s or 7d")
	}
	f.typed = text
	return nil
}

const momentForms = "2026-03-01T12:00:00Z, 2026-03-01 in UTC, Unix milliseconds, or an age such as 15m or 7d"

// parseMoment returns the zero time for a flag that was not given.
func parseMoment(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if ms, err := strconv.ParseInt(text, 10, 64); err == nil {
		return time.UnixMilli(ms), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	if age, err := tenancy.ParseTime(strings.TrimPrefix(text, "-")); err == nil && age != tenancy.Unlimited {
		return time.Now().Add(-age), nil
	}
	return time.Time{}, fmt.Errorf("%s: %q is not a time: write %s", flag, text, momentForms)
}

// aimingFlags say what a command acts on. Without one it acts on more, or on something else.
var aimingFlags = []string{"server", "brokers", "tenant", "to", "cluster", "topic-id", "group", "bookie"}

// refuseEmptyAim keeps a shell variable that is not set from passing for a flag that was left out.
func refuseEmptyAim(cmd *cobra.Command, _ []string) error {
	for _, name := range aimingFlags {
		if flag := cmd.Flag(name); flag != nil && flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
			return usageError(cmd, "--%s is empty", name)
		}
	}
	return nil
}
