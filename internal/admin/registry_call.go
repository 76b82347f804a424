package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/tenancy"
)

// maxRegistryBodyBytes leaves room for the largest schema, as a string in JSON.
const maxRegistryBodyBytes = 2 << 20

// registryTypes are the content types of the registry, the best first.
var registryTypes = []string{"application/vnd.schemaregistry.v1+json", "application/vnd.schemaregistry+json", "application/json"}

// A registryCall is one request to a namespace's schema registry.
type registryCall struct {
	w         http.ResponseWriter
	r         *http.Request
	ctx       context.Context
	schemas   *schemas.Service
	namespace *tenancy.Namespace

	// What readRequest finds.
	replyType     string
	query         url.Values
	subject       string // Empty if the path has none.
	version, id   int32  // Zero likewise.
	offset, limit int
}

func mediaType(text string) string {
	name, _, _ := strings.Cut(text, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// replyTypeFor is empty if the client accepts none of the registry's.
func replyTypeFor(accept string) string {
	var accepted []string
	for text := range strings.SplitSeq(accept, ",") {
		accepted = append(accepted, mediaType(text))
	}
	for _, known := range registryTypes {
		if slices.Contains(accepted, known) {
			return known
		}
	}
	if strings.TrimSpace(accept) == "" || slices.Contains(accepted, "*/*") || slices.Contains(accepted, "application/*") {
		return registryTypes[0]
	}
	return ""
}

// readRequest checks all but the body.
func (c *registryCall) readRequest() (err error) {
	if c.replyType = replyTypeFor(strings.Join(c.r.Header.Values("Accept"), ",")); c.replyType == "" {
		return schemas.Refuse(http.StatusNotAcceptable, "the registry answers only in %s", strings.Join(registryTypes, ", "))
	}
	if subject := c.r.PathValue("subject"); subject != "" {
		if c.subject, err = schemas.CleanSubject(subject); err != nil {
			return err
		}
	}
	if text := c.r.PathValue("version"); strings.EqualFold(text, "latest") {
		c.version = schemas.Latest
	} else if text != "" {
		number, err := strconv.ParseInt(text, 10, 32)
		if c.version = int32(number); err != nil || number <= 0 && c.version != schemas.Latest {
			return schemas.Refuse(schemas.CodeInvalidVersion, "%s is not a version: use a number from 1 to 2147483647, or latest", tenancy.Quote(text))
		}
	}
	if text := c.r.PathValue("id"); text != "" {
		number, err := strconv.ParseInt(text, 10, 32)
		if c.id = int32(number); err != nil {
			return schemas.Refuse(schemas.CodeSchemaNotFound, "schema %s not found: an ID is a number", tenancy.Quote(text))
		}
	}
	c.query, c.limit = c.r.URL.Query(), -1
	for name, into := range map[string]*int{"offset": &c.offset, "limit": &c.limit} {
		if text := c.query.Get(name); text != "" {
			if *into, err = strconv.Atoi(text); err != nil {
				return schemas.Refuse(http.StatusBadRequest, "%s takes a number, not %s", name, tenancy.Quote(text))
			}
		}
	}
	return nil
}

// flag takes any letter case, since Python's client sends "True".
func (c *registryCall) flag(name string) bool { return strings.EqualFold(c.query.Get(name), "true") }

// deleted is the filter of a look-up, and listed that of a list.
func (c *registryCall) deleted() schemas.Filter {
	if c.flag("deleted") {
		return schemas.WithDeleted
	}
	return schemas.Live
}

func (c *registryCall) listed() schemas.Filter {
	if c.flag("deletedOnly") || c.flag("deleted_only") { // The second is Python's.
		return schemas.OnlyDeleted
	}
	return c.deleted()
}

// prefix takes the default context, and the wildcard for all, as no context.
func (c *registryCall) prefix() string {
	return strings.TrimPrefix(strings.TrimPrefix(c.query.Get("subjectPrefix"), ":*:"), ":.:")
}

// page returns the part of a list that offset and limit ask for. It is never nil, which would be null.
func page[T any](c *registryCall, all []T) []T {
	all = all[min(max(c.offset, 0), len(all)):]
	if c.limit > 0 {
		all = all[:min(c.limit, len(all))]
	}
	return append([]T{}, all...)
}

func (c *registryCall) readBody(into any) error {
	if kind := mediaType(c.r.Header.Get("Content-Type")); kind != "" && kind != "application/octet-stream" && !slices.Contains(registryTypes, kind) {
		return schemas.Refuse(http.StatusUnsupportedMediaType, "the registry does not read %s: send Content-Type: %s", tenancy.Quote(kind), registryTypes[0])
	}
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxRegistryBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return schemas.Refuse(schemas.CodeTooLarge, "a request may have %d bytes", maxRegistryBodyBytes)
	}
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), into)
	}
	if _, isRefusal := errors.AsType[*schemas.Error](err); isRefusal {
		return err
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field == "schema" {
		return schemas.Refuse(schemas.CodeInvalidSchema, `the member "schema" must be a string that holds the schema, not a JSON %s`, wrong.Value)
	} else if err != nil {
		return schemas.Refuse(http.StatusBadRequest, "the body is not the JSON object that this request takes: %v", err)
	}
	return nil
}

// changed writes a change to the audit log.
func (c *registryCall) changed(format string, args ...any) {
	call := callOf(c.ctx)
	call.event.Scope, call.event.Detail = c.namespace.String(), fmt.Sprintf(format, args...)
	call.audit.Change(call.event)
}

// schemaText is a reply that is sent as it is.
type schemaText string

// schemaList is a reply that is sent bit by bit, since it can be many times the size of the registry.
type schemaList iter.Seq[schemas.Registered]

// reply ignores errors, which mean that the client has gone.
func (c *registryCall) reply(body any) {
	c.w.Header().Set("Content-Type", c.replyType)
	switch body := body.(type) {
	case schemaText:
		_, _ = io.WriteString(c.w, string(body))
	case schemaList:
		separator := ""
		_, _ = io.WriteString(c.w, "[")
		for r := range body {
			if _, err := io.WriteString(c.w, separator); err != nil || writeJSON(c.w, r) != nil {
				return
			}
			separator = ","
		}
		_, _ = io.WriteString(c.w, "]")
	default:
		_ = writeJSON(c.w, body)
	}
}

// writeJSON ends with no newline, since some clients read a bare number as text.
func writeJSON(w io.Writer, value any) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

func (c *registryCall) fail(err error) {
	refusal, isRefusal := errors.AsType[*schemas.Error](err)
	switch {
	case isRefusal:
		writeRegistryError(c.w, refusal)
	case errors.Is(err, schemas.ErrUnavailable):
		writeRegistryError(c.w, &schemas.Error{Code: schemas.CodeTimeout, Message: err.Error() + ": try again"})
	default:
		status := toStatus(err)
		refuseAsRegistry(c.w, status.GetStatus(), status.Error())
	}
}

// refuseAsRegistry is refuse in the form that a registry's clients read.
func refuseAsRegistry(w http.ResponseWriter, status int, detail string) {
	code := schemas.Code(status)
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Basic realm="terrace", charset="UTF-8"`)
		w.Header().Add("WWW-Authenticate", `Bearer realm="terrace"`)
		fallthrough
	case http.StatusForbidden, http.StatusInternalServerError:
		code = 100*code + 1
	}
	writeRegistryError(w, &schemas.Error{Code: code, Message: detail})
}

func writeRegistryError(w http.ResponseWriter, refusal *schemas.Error) {
	w.Header().Set("Content-Type", registryTypes[0])
	w.WriteHeader(refusal.Code.Status())
	_ = writeJSON(w, refusal) // The client has gone.
}
