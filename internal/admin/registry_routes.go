package admin

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/tenancy"
)

// defaultContext is the only one of Confluent's contexts. Namespaces take the place of the others.
const defaultContext = "."

func registryRoutes() []registryRoute {
	const get, post, put, remove = http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete
	const subject, version, id = "/subjects/{subject}", "/subjects/{subject}/versions/{version}", "/schemas/ids/{id}"
	type call = registryCall
	routes := []registryRoute{
		{get, "", schemaReaders, func(*call) (any, error) { return nothing{}, nil }},
		{get, "/contexts", schemaReaders, func(c *call) (any, error) { return page(c, []string{defaultContext}), nil }},
		{get, "/schemas/types", schemaReaders, func(*call) (any, error) { return []schema.Type{schema.JSON, schema.Protobuf, schema.Avro}, nil }},

		{get, "/schemas", schemaReaders, viewing((*call).listSchemas)},
		{get, id, schemaReaders, viewing((*call).schemaByID)},
		{get, id + "/schema", schemaReaders, viewing(asText(func(c *call, v *schemas.View) (schemas.Registered, error) { return v.ByID(c.id) }))},
		{get, id + "/subjects", schemaReaders, viewing((*call).subjectsOfID)},
		{get, id + "/versions", schemaReaders, viewing((*call).versionsOfID)},
		{get, "/schemas/guids/{guid}", schemaReaders, viewing(asSchema((*call).byGUID))},
		{get, "/schemas/guids/{guid}/ids", schemaReaders, viewing((*call).idsOfGUID)},

		{get, "/subjects", schemaReaders, viewing((*call).listSubjects)},
		{post, subject, schemaReaders, viewing(asSchema((*call).lookUp))},
		{remove, subject, schemaAdmins, (*call).deleteSubject},
		{get, subject + "/metadata", schemaReaders, viewing(asSchema((*call).byMetadata))},
		{get, subject + "/versions", schemaReaders, viewing((*call).listVersions)},
		{post, subject + "/versions", schemaWriters, (*call).register},
		{get, version, schemaReaders, viewing(asSchema((*call).byVersion))},
		{remove, version, schemaAdmins, (*call).deleteVersion},
		{get, version + "/schema", schemaReaders, viewing(asText((*call).byVersion))},
		{get, version + "/referencedby", schemaReaders, viewing((*call).referencedBy)},

		{post, "/compatibility" + subject + "/versions", schemaReaders, viewing((*call).compare)},
		{post, "/compatibility" + version, schemaReaders, viewing((*call).compare)},
	}
	for _, of := range []string{"", "/{subject}"} {
		routes = append(routes,
			registryRoute{get, "/config" + of, schemaReaders, viewing((*call).getConfig)},
			registryRoute{put, "/config" + of, schemaAdmins, (*call).setConfig},
			registryRoute{remove, "/config" + of, schemaAdmins, (*call).deleteConfig},
			registryRoute{get, "/mode" + of, schemaReaders, viewing((*call).getMode)},
			registryRoute{put, "/mode" + of, schemaAdmins, (*call).setMode},
			registryRoute{remove, "/mode" + of, schemaAdmins, (*call).deleteMode},
		)
	}
	return routes
}

type (
	viewHandler = func(*registryCall, *schemas.View) (any, error)
	finder      = func(*registryCall, *schemas.View) (schemas.Registered, error)
)

func viewing(handle viewHandler) func(*registryCall) (any, error) {
	return func(c *registryCall) (any, error) {
		v, err := c.schemas.Read(c.ctx, c.namespace)
		if err != nil {
			return nil, err
		}
		return handle(c, v)
	}
}

func (c *registryCall) formatted(v *schemas.View, find finder) (schemas.Registered, error) {
	r, err := find(c, v)
	if err == nil && strings.EqualFold(c.query.Get("format"), "serialized") {
		r.Text, err = v.Serialized(c.ctx, r)
	}
	return r, err
}

func asSchema(find finder) viewHandler {
	return func(c *registryCall, v *schemas.View) (any, error) { return c.formatted(v, find) }
}

func asText(find finder) viewHandler {
	return func(c *registryCall, v *schemas.View) (any, error) {
		r, err := c.formatted(v, find)
		return schemaText(r.Text), err
	}
}

func (c *registryCall) listSchemas(v *schemas.View) (any, error) {
	uses := page(c, v.Uses(c.prefix(), c.deleted(), c.flag("latestOnly")))
	return schemaList(func(yield func(schemas.Registered) bool) {
		for _, use := range uses {
			if r, err := v.Get(use); err == nil && !yield(r) {
				return
			}
		}
	}), nil
}

func (c *registryCall) schemaByID(v *schemas.View) (any, error) {
	r, err := c.formatted(v, func(c *registryCall, v *schemas.View) (schemas.Registered, error) { return v.ByID(c.id) })
	reply := struct {
		schemas.Registered
		MaxID int32 `json:"maxId,omitempty"`
	}{Registered: r}
	if c.flag("fetchMaxId") {
		reply.MaxID = v.MaxID()
	}
	return reply, err
}

func (c *registryCall) subjectsOfID(v *schemas.View) (any, error) {
	uses, err := v.UsesOf(c.id, c.deleted())
	var subjects []string
	for _, use := range uses {
		subjects = append(subjects, use.Subject)
	}
	return page(c, slices.Compact(subjects)), err
}

func (c *registryCall) versionsOfID(v *schemas.View) (any, error) {
	uses, err := v.UsesOf(c.id, c.deleted())
	return page(c, uses), err
}

func (c *registryCall) byGUID(v *schemas.View) (schemas.Registered, error) {
	guid, err := uuid.Parse(c.r.PathValue("guid"))
	if err != nil {
		return schemas.Registered{}, schemas.Refuse(schemas.CodeSchemaNotFound, "schema %s not found: that is no GUID", tenancy.Quote(c.r.PathValue("guid")))
	}
	return v.ByGUID(guid)
}

func (c *registryCall) idsOfGUID(v *schemas.View) (any, error) {
	r, err := c.byGUID(v)
	return []map[string]any{{"context": defaultContext, "id": r.ID}}, err
}

func (c *registryCall) listSubjects(v *schemas.View) (any, error) {
	return page(c, v.Subjects(c.prefix(), c.listed())), nil
}

func (c *registryCall) listVersions(v *schemas.View) (any, error) {
	versions, err := v.Versions(c.subject, c.listed())
	var numbers []int32
	for _, r := range versions {
		if r.Deleted && c.flag("deletedAsNegative") {
			r.Version = -r.Version
		}
		numbers = append(numbers, r.Version)
	}
	return page(c, numbers), err
}

func (c *registryCall) byVersion(v *schemas.View) (schemas.Registered, error) {
	return v.Version(c.subject, c.version, c.deleted())
}

func (c *registryCall) byMetadata(v *schemas.View) (schemas.Registered, error) {
	wanted, values := map[string]string{}, c.query["value"]
	if len(values) != len(c.query["key"]) {
		return schemas.Registered{}, schemas.Refuse(http.StatusBadRequest, "give one value for each key")
	}
	for i, key := range c.query["key"] {
		wanted[key] = values[i]
	}
	return v.LatestWith(c.subject, wanted, c.deleted())
}

func (c *registryCall) referencedBy(v *schemas.View) (any, error) {
	ids, err := v.ReferencedBy(c.subject, c.version, c.deleted())
	return page(c, ids), err
}

func (c *registryCall) proposal() (p schemas.Proposal, err error) {
	err = c.readBody(&p)
	p.Normalize = c.flag("normalize")
	return p, err
}

func (c *registryCall) lookUp(v *schemas.View) (schemas.Registered, error) {
	p, err := c.proposal()
	if err != nil {
		return schemas.Registered{}, err
	}
	return v.Lookup(c.ctx, c.subject, p, c.deleted())
}

func (c *registryCall) compare(v *schemas.View) (any, error) {
	p, err := c.proposal()
	if err != nil {
		return nil, err
	}
	reasons, err := v.Compare(c.ctx, c.subject, c.version, p)
	if refusal, ok := errors.AsType[*schemas.Error](err); ok && refusal.Code == schemas.CodeInvalidSchema && c.flag("verbose") {
		reasons, err = []string{refusal.Message}, nil
	}
	reply := map[string]any{"is_compatible": len(reasons) == 0}
	if c.flag("verbose") {
		reply["messages"] = append([]string{}, reasons...)
	}
	return reply, err
}

func (c *registryCall) getConfig(v *schemas.View) (any, error) {
	return v.Config(c.subject, c.flag("defaultToGlobal"))
}

func (c *registryCall) getMode(v *schemas.View) (any, error) {
	mode, err := v.Mode(c.subject, c.flag("defaultToGlobal"))
	return modeBody{mode}, err
}
