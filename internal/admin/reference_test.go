package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/terrace/terrace/internal/docstest"
	"github.com/terrace/terrace/internal/partition/partitiontest"
)

// apiDocument is what the page shows of /v1/openapi.json.
type apiDocument struct {
	Paths      map[string]map[string]apiOperation
	Components struct{ Schemas map[string]*apiSchema }
}

type apiOperation struct {
	Summary, Description string
	Callers              string `json:"x-callers"`
	Parameters           []struct {
		Name, In, Description string
		Required              bool
		Schema                *apiSchema
	}
	RequestBody apiBody
	Responses   map[string]apiBody
}

type apiBody struct {
	Content map[string]struct{ Schema *apiSchema }
}

type apiSchema struct {
	Ref                                  string `json:"$ref"`
	Type                                 any    // A name, or a list of one and "null".
	Format, ContentEncoding, Description string
	Default, Minimum, Maximum            any
	Enum                                 []any
	Items                                *apiSchema
	Properties                           map[string]*apiSchema
	AdditionalProperties                 json.RawMessage
	Required                             []string
}

func (s *apiSchema) kind() string {
	if s.Ref != "" {
		name := path.Base(s.Ref)
		return fmt.Sprintf("[%s](#%s)", name, strings.ToLower(name))
	}
	kind := s.Type
	if kinds, nullable := kind.([]any); nullable {
		kind = kinds[0]
	}
	var values apiSchema
	switch {
	case kind == nil:
		return "any"
	case s.Items != nil:
		return "list of " + s.Items.kind()
	case json.Unmarshal(s.AdditionalProperties, &values) == nil:
		return "map to " + values.kind()
	case s.Format == "date-time":
		return "time"
	}
	return cmp.Or(s.ContentEncoding, fmt.Sprint(kind))
}

// meaning adds the bounds to a description.
func (s *apiSchema) meaning(description string) string {
	notes := []string{strings.TrimSuffix(description, ".")}
	for _, bound := range [][2]any{{"At least", s.Minimum}, {"At most", s.Maximum}, {"Default", s.Default}} {
		if bound[1] != nil && bound[1] != 0.0 {
			text, _ := json.Marshal(bound[1]) // It came from JSON.
			notes = append(notes, fmt.Sprintf("%s `%s`", bound[0], text))
		}
	}
	if len(s.Enum) > 0 {
		var names []string
		for _, name := range s.Enum {
			names = append(names, fmt.Sprint(name))
		}
		notes = append(notes, "One of "+docstest.Code(names...))
	}
	return strings.TrimPrefix(strings.Join(notes, ". "), ". ")
}

func (b apiBody) kind() string {
	for _, mediaType := range slices.Sorted(maps.Keys(b.Content)) {
		if schema := b.Content[mediaType].Schema; schema != nil {
			return schema.kind()
		}
	}
	return ""
}

func (d apiDocument) routes() string {
	methods := []string{"get", "post", "put", "patch", "delete"}
	var page strings.Builder
	for _, route := range slices.Sorted(maps.Keys(d.Paths)) {
		for _, method := range slices.SortedFunc(maps.Keys(d.Paths[route]), func(a, b string) int {
			return cmp.Or(slices.Index(methods, a)-slices.Index(methods, b), cmp.Compare(a, b))
		}) {
			op := d.Paths[route][method]
			fmt.Fprintf(&page, "\n### `%s %s`\n\n%s\n\nCallers: %s.", strings.ToUpper(method), route, strings.TrimSpace(op.Summary+". "+op.Description), op.Callers)
			if body := op.RequestBody.kind(); body != "" {
				fmt.Fprintf(&page, " Body: %s.", body)
			}
			fmt.Fprintf(&page, " Reply: %s.\n", cmp.Or(op.Responses["200"].kind(), "bytes"))
			rows := ""
			for _, p := range op.Parameters {
				if meaning := p.Schema.meaning(p.Description); p.In != "path" || meaning != "" {
					rows += docstest.Row(marked(p.Name, p.Required), p.In, p.Schema.kind(), meaning)
				}
			}
			if rows != "" {
				page.WriteString("\n" + docstest.Header("Parameter", "In", "Type", "Meaning") + rows)
			}
		}
	}
	return page.String()
}

func (d apiDocument) objects() string {
	var page strings.Builder
	for _, name := range slices.Sorted(maps.Keys(d.Components.Schemas)) {
		object := d.Components.Schemas[name]
		fmt.Fprintf(&page, "\n### %s\n\n%s", name, docstest.Header("Field", "Type", "Meaning"))
		for _, key := range slices.Sorted(maps.Keys(object.Properties)) {
			field := object.Properties[key]
			page.WriteString(docstest.Row(marked(key, slices.Contains(object.Required, key)), field.kind(), field.meaning(field.Description)))
		}
	}
	return page.String()
}

func marked(name string, required bool) string {
	if required {
		return docstest.Code(name) + "*"
	}
	return docstest.Code(name)
}

func registryRows() string {
	rows := docstest.Header("Route", "Role in the namespace")
	for _, route := range registryRoutes() {
		roles := "any"
		if route.roles != schemaReaders {
			roles = strings.ReplaceAll(route.roles.String(), ",", " or ")
		}
		rows += docstest.Row(docstest.Code(route.method+" "+registryPath+route.path), roles)
	}
	return rows
}

func TestHTTPAPIPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := attached(backendOf(partitiontest.NewBroker(t)))
		var document apiDocument
		if err := json.Unmarshal([]byte(expect(t, h, "GET /v1/openapi.json", http.StatusOK, "")), &document); err != nil {
			t.Fatal(err)
		}
		docstest.Want(t, "http-api.md", "routes", document.routes())
		docstest.Want(t, "http-api.md", "registry", registryRows())
		docstest.Want(t, "http-api.md", "objects", document.objects())
	})
}
