package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// maxPasswordInputBytes is more than the server takes, so that it is the one to say so.
const maxPasswordInputBytes = 4096

// readPassword drops what an editor or echo adds, a byte order mark and line ends, and keeps spaces.
func readPassword(cmd *cobra.Command) (string, error) {
	var input []byte
	var err error
	if file, isFile := cmd.InOrStdin().(*os.File); isFile && isTerminal(file) {
		input, err = promptPassword(cmd, file)
	} else {
		input, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), maxPasswordInputBytes))
	}
	if err != nil {
		return "", fmt.Errorf("reading the password: %w", err)
	}
	password := strings.TrimRight(strings.TrimPrefix(string(input), "\ufeff"), "\r\n")
	if password == "" || strings.ToValidUTF8(password, "") != password {
		return "", errors.New("standard input has no password: pipe in one line of UTF-8 text")
	}
	return password, nil
}

// promptPassword reads in raw mode, where Ctrl-C ends the line and so cannot leave the echo off.
func promptPassword(cmd *cobra.Command, keyboard *os.File) ([]byte, error) {
	state, err := term.MakeRaw(int(keyboard.Fd()))
	if err != nil {
		return nil, err
	}
	password, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{keyboard, cmd.ErrOrStderr()}, "").ReadPassword("Password: ")
	return []byte(password), errors.Join(err, term.Restore(int(keyboard.Fd()), state))
}
