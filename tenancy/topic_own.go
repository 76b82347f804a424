package tenancy

import "strings"

// KeyValidate is a policy, and also the topic config that overrides it.
const KeyValidate = "schemas.validate"

// Validation says what a produced record is checked against.
type Validation int8

// The values of schemas.validate, in the order of their names.
const (
	ValidateOff     Validation = iota
	ValidateID                 // The record names a registered schema.
	ValidatePayload            // It also decodes by that schema.
)

var validationNames = []string{"off", "id", "payload"}

func (v Validation) String() string { return validationNames[v] }

func schemaKeys() []Key {
	return []Key{{
		Name: KeyValidate, Default: ValidateOff.String(), kind: wordKind(validationNames),
		Meaning: "Refuse records that name no registered schema (`id`), or that also do not decode by it (`payload`). A topic config too",
		apply:   func(p *Policy, v value) { p.Validate = Validation(v.number) },
	}}
}

// ownTopicConfigs are the topic configs that Kafka lacks. They are listed only where they are set.
var ownTopicConfigs = []*topicConfig{
	{name: ConfigGeoReplicate, fallback: "true", kind: boolean(), internal: true, meaning: "With `false`, the topic stays in this cluster"},
	{
		name: KeyValidate, fallback: ValidateOff.String(), kind: anyCase(validationNames), internal: true,
		meaning: "Overrides the policy " + KeyValidate,
	},
}

// Replicates reports whether a topic with these validated configs has not opted out of replication.
func Replicates(configs map[string]string) bool {
	return !strings.EqualFold(strings.TrimSpace(configs[ConfigGeoReplicate]), "false")
}

func (n *Namespace) validation(configs map[string]string) Validation {
	if own, err := wordKind(validationNames).parse(strings.TrimSpace(configs[KeyValidate])); err == nil {
		return Validation(own.number)
	}
	return n.Policy.Validate
}

func anyCase(words []string) configKind {
	k := wordKind(words)
	return configKind{TypeString, k.accepts, func(text string) (string, bool) {
		v, err := k.parse(text)
		return v.text, err == nil
	}}
}
