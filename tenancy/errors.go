package tenancy

import (
	"errors"
	"fmt"
)

// The kinds of error that a caller's input can cause. The message names the cause and the remedy.
var (
	ErrInvalid  = errors.New("invalid")
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("conflicts with what exists")
	ErrRefused  = errors.New("client is refused")
	// ErrQuota is the ErrConflict of a count that is at its limit.
	ErrQuota = fmt.Errorf("%w: quota exceeded", ErrConflict)
)

// inputError has a kind for errors.Is, and keeps that kind out of its message.
type inputError struct {
	kind    error
	message string
}

func (e *inputError) Error() string { return e.message }
func (e *inputError) Unwrap() error { return e.kind }

// Errorf returns an error that errors.Is takes for kind, and whose message is only the one given.
func Errorf(kind error, format string, args ...any) error {
	return &inputError{kind: kind, message: fmt.Sprintf(format, args...)}
}

// Quote puts a user's text into a message, escaped and of bounded length.
func Quote(text string) string {
	const maxQuotedBytes = 128
	if len(text) > maxQuotedBytes {
		return fmt.Sprintf("%q...", text[:maxQuotedBytes])
	}
	return fmt.Sprintf("%q", text)
}
