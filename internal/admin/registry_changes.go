package admin

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/terrace/terrace/internal/schemas"
)

func (c *registryCall) register() (any, error) {
	p, err := c.proposal()
	if err != nil {
		return nil, err
	}
	if p.ID > 0 {
		if err := c.need(schemaAdmins); err != nil {
			return nil, schemas.Refuse(schemas.CodeForbidden, "%v", err)
		}
	}
	r, made, err := c.schemas.Register(c.ctx, c.namespace, c.subject, p)
	if made {
		c.changed("registered schema %d as version %d of subject %q", r.ID, r.Version, r.Subject)
	}
	if r.Metadata == nil && r.RuleSet == nil { // Otherwise the client may lack some that were inherited.
		r = schemas.Registered{ID: r.ID, GUID: r.GUID, Version: r.Version}
	}
	return r, err
}

func deletion(permanent bool) string {
	if permanent {
		return "deleted for good"
	}
	return "soft deleted"
}

func (c *registryCall) deleteSubject() (any, error) {
	numbers, err := c.schemas.DeleteSubject(c.ctx, c.namespace, c.subject, c.flag("permanent"))
	if err == nil {
		c.changed("%s subject %q, with versions %v", deletion(c.flag("permanent")), c.subject, numbers)
	}
	return numbers, err
}

func (c *registryCall) deleteVersion() (any, error) {
	number, err := c.schemas.DeleteVersion(c.ctx, c.namespace, c.subject, c.version, c.flag("permanent"))
	if err == nil {
		c.changed("%s version %d of subject %q", deletion(c.flag("permanent")), number, c.subject)
	}
	return number, err
}

// configBody is a change of config, and also the reply to it. The level has two names.
type configBody struct {
	Level *string `json:"compatibility,omitempty"`
	schemas.Config
}

func (c *registryCall) setConfig() (any, error) {
	var body struct {
		configBody
		DefaultMetadata, OverrideMetadata, DefaultRuleSet, OverrideRuleSet schemas.Object
		ValidateFields                                                     bool
	}
	if err := c.readBody(&body); err != nil {
		return nil, err
	}
	if body.ValidateFields || len(body.DefaultMetadata)+len(body.OverrideMetadata)+len(body.DefaultRuleSet)+len(body.OverrideRuleSet) > 0 {
		return nil, schemas.Refuse(schemas.CodeNotPermitted,
			"a config takes compatibility, normalize, alias and compatibilityGroup: send metadata and rules with each schema")
	}
	config := body.Config
	if level := cmp.Or(body.Level, config.Compatibility); level != nil {
		config.Compatibility = new(strings.ToUpper(*level))
	}
	if err := c.schemas.SetConfig(c.ctx, c.namespace, c.subject, config); err != nil {
		return nil, err
	}
	reply := configBody{config.Compatibility, config}
	reply.Compatibility = nil
	described, _ := json.Marshal(reply) // It has only strings and a bool.
	c.changed("set the config %s", described)
	return reply, nil
}

func (c *registryCall) deleteConfig() (any, error) {
	old, err := c.schemas.DeleteConfig(c.ctx, c.namespace, c.subject)
	if err == nil {
		c.changed("removed the config")
	}
	return old, err
}

type modeBody struct {
	Mode string `json:"mode"`
}

func (c *registryCall) setMode() (any, error) {
	var body modeBody
	if err := c.readBody(&body); err != nil {
		return nil, err
	}
	body.Mode = strings.ToUpper(body.Mode)
	err := c.schemas.SetMode(c.ctx, c.namespace, c.subject, body.Mode, c.flag("force"))
	if err == nil {
		c.changed("set the mode %s", body.Mode)
	}
	return body, err
}

func (c *registryCall) deleteMode() (any, error) {
	old, err := c.schemas.DeleteMode(c.ctx, c.namespace, c.subject)
	if err == nil {
		c.changed("removed the mode %s", old)
	}
	return modeBody{old}, err
}
