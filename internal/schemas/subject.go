package schemas

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/terrace/terrace/tenancy"
)

// CleanSubject refuses a name that no subject may have. Only the default context exists, which
// some clients spell out.
func CleanSubject(name string) (string, error) {
	name = strings.TrimPrefix(name, ":.:")
	switch {
	case name == "" || len(name) > maxSubjectBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return "", Refuse(CodeInvalidSubject, "the subject %s is not valid: use 1 to %d bytes of UTF-8, with no control characters",
			tenancy.Quote(name), maxSubjectBytes)
	case strings.HasPrefix(name, ":.") || strings.HasPrefix(name, ":*:"):
		return "", Refuse(CodeInvalidSubject, "the subject %s names a context, and there are none here: use a namespace for each", tenancy.Quote(name))
	}
	return name, nil
}

func isSubject(name string) bool {
	clean, err := CleanSubject(name)
	return err == nil && clean == name
}
