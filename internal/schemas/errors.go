package schemas

import (
	"errors"
	"fmt"

	"github.com/terrace/terrace/tenancy"
)

// Code is one of Confluent's error codes. Its first three digits are an HTTP status.
type Code int

// The codes.
const (
	CodeForbidden             Code = 40301
	CodeSubjectNotFound       Code = 40401
	CodeVersionNotFound       Code = 40402
	CodeSchemaNotFound        Code = 40403
	CodeSubjectSoftDeleted    Code = 40404
	CodeSubjectNotSoftDeleted Code = 40405
	CodeVersionSoftDeleted    Code = 40406
	CodeVersionNotSoftDeleted Code = 40407
	CodeNoSubjectConfig       Code = 40408
	CodeNoSubjectMode         Code = 40409
	CodeIncompatible          Code = 409
	CodeInvalidSchema         Code = 42201
	CodeInvalidVersion        Code = 42202
	CodeInvalidConfig         Code = 42203
	CodeInvalidMode           Code = 42204
	CodeNotPermitted          Code = 42205
	CodeReferenced            Code = 42206
	CodeOtherID               Code = 42207
	CodeInvalidSubject        Code = 42208
	CodeTooLarge              Code = 42209
	CodeTimeout               Code = 50002
)

// Status returns the code's HTTP status.
func (c Code) Status() int {
	if c >= 1000 {
		return int(c / 100)
	}
	return int(c)
}

// Error is a refusal: nothing was changed. After any other error, a change may still take effect.
type Error struct {
	Code    Code   `json:"error_code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Refuse returns an *Error.
func Refuse(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

var (
	// ErrUnavailable means that the registry did not answer in time.
	ErrUnavailable = errors.New("the schema registry is not available")
	// ErrConflict means that two clusters' registries cannot be merged.
	ErrConflict = errors.New("the schema registries conflict")
)

func noSubject(subject string) error {
	return Refuse(CodeSubjectNotFound, "subject %s not found", tenancy.Quote(subject))
}

func noVersion(subject string, number int32) error {
	return Refuse(CodeVersionNotFound, "version %d of subject %s not found", number, tenancy.Quote(subject))
}

func noSchema(name any) error { return Refuse(CodeSchemaNotFound, "schema %v not found", name) }
