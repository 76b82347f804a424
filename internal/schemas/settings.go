package schemas

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/terrace/terrace/tenancy"
)

// The settings. Wherever one is read or changed, the empty subject stands for the registry.
const (
	settingCompatibility = "compatibility"
	settingNormalize     = "normalize"
	settingAlias         = "alias"
	settingGroup         = "group"
	settingMode          = "mode"

	modeReadWrite = "READWRITE"
	modeReadOnly  = "READONLY"
	modeOverride  = "READONLY_OVERRIDE" // On the registry, it binds subjects that have a mode of their own.
	modeImport    = "IMPORT"
)

var (
	configNames  = []string{settingCompatibility, settingNormalize, settingAlias, settingGroup}
	settingNames = append(slices.Clip(configNames), settingMode)
	defaults     = map[string]string{settingCompatibility: "BACKWARD", settingMode: modeReadWrite}

	levels = []string{"NONE", "BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE"}
	modes  = []string{modeReadWrite, modeReadOnly, modeOverride, modeImport}
)

func isSetting(name string) bool { return slices.Contains(settingNames, name) }

func (t *table) inherited(subject, name string) string {
	return cmp.Or(t.setting(subject, name), t.setting("", name), defaults[name])
}

// aliased follows one alias, so that aliases cannot loop.
func (t *table) aliased(subject string) string {
	return cmp.Or(t.setting(subject, settingAlias), subject)
}

func (t *table) mode(subject string) string {
	if t.setting("", settingMode) == modeOverride {
		return modeOverride
	}
	return t.inherited(subject, settingMode)
}

func scopeName(subject string) string {
	if subject == "" {
		return "the registry"
	}
	return "subject " + tenancy.Quote(subject)
}

func (t *table) mayChange(subject string) error {
	if mode := t.mode(subject); mode == modeReadOnly || mode == modeOverride {
		return Refuse(CodeNotPermitted, "%s is in mode %s: set the mode to READWRITE first", scopeName(subject), mode)
	}
	return nil
}

// Config has the settings other than the mode. In a change, nil leaves one as it is, and empty removes it.
type Config struct {
	Compatibility *string `json:"compatibilityLevel,omitempty"`
	Normalize     *bool   `json:"normalize,omitempty"`
	Alias         *string `json:"alias,omitempty"`
	// Group names a property of the metadata. Only versions that agree in it are compared.
	Group *string `json:"compatibilityGroup,omitempty"`
}

// Config returns a subject's own config, or with inherit the one that holds for it.
func (v *View) Config(subject string, inherit bool) (Config, error) {
	get := func(name string) *string {
		value := v.setting(subject, name)
		if inherit || subject == "" {
			value = v.inherited(subject, name)
		}
		if value == "" {
			return nil
		}
		return &value
	}
	c := Config{Compatibility: get(settingCompatibility), Alias: get(settingAlias), Group: get(settingGroup)}
	if normalize := get(settingNormalize); normalize != nil {
		c.Normalize = new(*normalize == "true")
	}
	if c == (Config{}) {
		return c, Refuse(CodeNoSubjectConfig, "%s has no config of its own: ask with defaultToGlobal=true", scopeName(subject))
	}
	c.Compatibility = new(v.inherited(subject, settingCompatibility)) // Clients expect it in every answer.
	return c, nil
}

// SetConfig changes a config.
func (s *Service) SetConfig(ctx context.Context, n *tenancy.Namespace, subject string, c Config) error {
	values := map[string]*string{settingCompatibility: c.Compatibility, settingAlias: c.Alias, settingGroup: c.Group}
	if c.Normalize != nil {
		values[settingNormalize] = new(strconv.FormatBool(*c.Normalize))
	}
	if err := c.check(subject); err != nil {
		return err
	}
	return s.change(ctx, n, adding, func(_ context.Context, e *edit) error {
		for _, name := range configNames {
			if value := values[name]; value != nil {
				e.set(subject, name, *value)
			}
		}
		return e.mayChange(subject)
	})
}

func (c Config) check(subject string) error {
	switch {
	case c == Config{}:
		return Refuse(CodeInvalidConfig, `the request sets nothing: send a level in the member "compatibility"`)
	case c.Compatibility != nil && !slices.Contains(levels, *c.Compatibility):
		return Refuse(CodeInvalidConfig, "%s is not a compatibility level: use one of %s", tenancy.Quote(*c.Compatibility), strings.Join(levels, ", "))
	case c.Group != nil && len(*c.Group) > maxSubjectBytes:
		return Refuse(CodeInvalidConfig, "a compatibilityGroup may have %d bytes", maxSubjectBytes)
	case c.Alias != nil && *c.Alias != "" && (subject == "" || !isSubject(*c.Alias)):
		return Refuse(CodeInvalidSubject, "an alias is set on one subject, and is the name of another")
	}
	return nil
}

// DeleteConfig removes a config, and returns what it was.
func (s *Service) DeleteConfig(ctx context.Context, n *tenancy.Namespace, subject string) (old Config, err error) {
	err = s.change(ctx, n, removing, func(_ context.Context, e *edit) (err error) {
		if old, err = e.Config(subject, false); err != nil {
			return noSubject(subject)
		}
		for _, name := range configNames {
			e.set(subject, name, "")
		}
		return e.mayChange(subject)
	})
	return old, err
}

// Mode returns a subject's own mode, or with inherit the one that holds for it.
func (v *View) Mode(subject string, inherit bool) (string, error) {
	if !inherit && subject != "" && v.setting(subject, settingMode) == "" && v.mode(subject) != modeOverride {
		return "", Refuse(CodeNoSubjectMode, "%s has no mode of its own: ask with defaultToGlobal=true", scopeName(subject))
	}
	return v.mode(subject), nil
}

// SetMode changes a mode. Unless it is forced, IMPORT needs all versions that it concerns to be
// soft-deleted, and removes them for good.
func (s *Service) SetMode(ctx context.Context, n *tenancy.Namespace, subject, mode string, force bool) error {
	if !slices.Contains(modes, mode) {
		return Refuse(CodeInvalidMode, "%s is not a mode: use one of %s", tenancy.Quote(mode), strings.Join(modes, ", "))
	}
	return s.change(ctx, n, adding, func(_ context.Context, e *edit) error {
		if mode == modeImport && e.mode(subject) != modeImport && !force {
			if err := e.clearForImport(subject); err != nil {
				return err
			}
		}
		e.set(subject, settingMode, mode)
		return nil
	})
}

func (e *edit) clearForImport(subject string) error {
	subjects := []string{subject}
	if subject == "" {
		subjects = e.Subjects("", WithDeleted)
	}
	var doomed []version
	for _, name := range subjects {
		if e.has(name, Live) {
			return Refuse(CodeNotPermitted, "mode IMPORT is for a registry or subject without versions, and %s has some: delete them, or set force=true",
				scopeName(name))
		}
		doomed = append(doomed, e.subjects[name]...)
		e.erase(name, e.subjects[name])
	}
	e.collect()
	return e.checkUnreferenced(doomed, WithDeleted)
}

// DeleteMode removes a mode, and returns what it was.
func (s *Service) DeleteMode(ctx context.Context, n *tenancy.Namespace, subject string) (old string, err error) {
	err = s.change(ctx, n, removing, func(_ context.Context, e *edit) error {
		if subject != "" && e.setting(subject, settingMode) == "" {
			return noSubject(subject)
		}
		old = e.inherited(subject, settingMode)
		e.set(subject, settingMode, "")
		return nil
	})
	return old, err
}
