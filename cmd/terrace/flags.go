package main

import (
	"cmp"
	"errors"
	"os"
	"strings"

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
