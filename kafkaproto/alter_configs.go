package kafkaproto

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/acl"
)

type configResource struct {
	kind kmsg.ConfigResourceType
	name string
}

type configEdit = kmsg.IncrementalAlterConfigsRequestResourceConfig

// A configChange is what either of the two APIs asks of one resource.
type configChange struct {
	configResource
	edits []configEdit
	// replace drops the configs that no edit sets.
	replace bool
}

func serveAlterConfigs(ctx context.Context, s *scope, req *kmsg.AlterConfigsRequest) *kmsg.AlterConfigsResponse {
	changes := make([]configChange, len(req.Resources))
	for i, resource := range req.Resources {
		changes[i] = configChange{configResource: configResource{resource.ResourceType, resource.ResourceName}, replace: true}
		for _, config := range resource.Configs {
			changes[i].edits = append(changes[i].edits,
				configEdit{Name: config.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: config.Value})
		}
	}
	resp := kmsg.NewPtrAlterConfigsResponse()
	for i, err := range changeConfigs(ctx, s, changes, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, alteredConfigs(changes[i].configResource, err))
	}
	return resp
}

func serveIncrementalAlterConfigs(
	ctx context.Context, s *scope, req *kmsg.IncrementalAlterConfigsRequest,
) *kmsg.IncrementalAlterConfigsResponse {
	changes := make([]configChange, len(req.Resources))
	for i, resource := range req.Resources {
		changes[i] = configChange{configResource: configResource{resource.ResourceType, resource.ResourceName}, edits: resource.Configs}
	}
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for i, err := range changeConfigs(ctx, s, changes, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource(alteredConfigs(changes[i].configResource, err)))
	}
	return resp
}

// changeConfigs returns the outcome of each change.
func changeConfigs(ctx context.Context, s *scope, changes []configChange, validateOnly bool) []error {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	s.refresh(ctx)
	named := make(map[configResource]int, len(changes))
	for _, change := range changes {
		named[change.configResource]++
	}
	if slices.ContainsFunc(changes, func(c configChange) bool { return c.kind == kmsg.ConfigResourceTypeGroupConfig }) {
		s.refreshGroupConfigs(ctx)
	}
	outcomes := make([]error, len(changes))
	for i, change := range changes {
		switch err := cmp.Or(change.checkForm(), s.mayConfigure(acl.AlterConfigs, change.configResource)); {
		case named[change.configResource] > 1:
			outcomes[i] = explain(kerr.InvalidRequest, "the request names this resource more than once")
		case err != nil:
			outcomes[i] = err
		case change.kind == kmsg.ConfigResourceTypeTopic:
			outcomes[i] = changeTopicConfigs(ctx, s, change, validateOnly)
		case change.kind == kmsg.ConfigResourceTypeGroupConfig:
			outcomes[i] = changeGroupConfigs(ctx, s, change, validateOnly)
		default:
			outcomes[i] = change.checkHarmless(ctx, s)
		}
	}
	return outcomes
}

func (s *scope) mayConfigure(operation acl.Operation, resource configResource) error {
	switch resource.kind {
	case kmsg.ConfigResourceTypeTopic:
		return s.may(operation, acl.Topic, resource.name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return s.may(operation, acl.Group, resource.name)
	default:
		return s.mayOnCluster(operation)
	}
}

func (c configChange) checkForm() error {
	seen := make(map[string]bool, len(c.edits))
	for _, edit := range c.edits {
		switch {
		case seen[edit.Name]:
			return explain(kerr.InvalidRequest, "config %q is named more than once", edit.Name)
		case edit.Op < kmsg.IncrementalAlterConfigOpSet || edit.Op > kmsg.IncrementalAlterConfigOpSubtract:
			return explain(kerr.InvalidRequest, "config %q has the unknown operation %d", edit.Name, edit.Op)
		case edit.Value == nil && edit.Op != kmsg.IncrementalAlterConfigOpDelete:
			return explain(kerr.InvalidRequest, "config %q cannot be null", edit.Name)
		}
		seen[edit.Name] = true
	}
	return nil
}

// checkHarmless passes a change to a broker only if it removes what is not set. Kafka's
// reassignment tool clears throttles in that way.
func (c configChange) checkHarmless(ctx context.Context, s *scope) error {
	current, err := resourceConfigs(ctx, s, c.kind, c.name)
	if err != nil {
		return err
	}
	isSet := func(edit configEdit) bool {
		return slices.ContainsFunc(current, func(config tenancy.TopicConfig) bool { return config.Name == edit.Name })
	}
	changes := func(edit configEdit) bool { return edit.Op != kmsg.IncrementalAlterConfigOpDelete || isSet(edit) }
	if c.replace || slices.ContainsFunc(c.edits, changes) {
		return explain(kerr.InvalidRequest, "only topics' and groups' configs can be changed: set defaults with `terrace namespace set %s`", s.namespace)
	}
	return nil
}

func changeTopicConfigs(ctx context.Context, s *scope, change configChange, validateOnly bool) error {
	if change.name == "" {
		return explain(kerr.InvalidRequest, "name a topic: defaults for all are the namespace's policies")
	}
	if err := cluster.ValidateTopicName(change.name); err != nil {
		return err
	}
	apply := func(configs map[string]string) error { return change.apply(s.namespace, configs) }
	topic, err := s.find(ctx, topicRef{name: change.name, need: acl.AlterConfigs})
	if err != nil {
		// Kafka finds fault with the configs before it looks for the topic.
		if invalid := apply(map[string]string{}); invalid != nil {
			return invalid
		}
		return err
	}
	// A change that changes nothing costs no write: declarative tools send those all the time.
	configs := map[string]string{}
	maps.Copy(configs, topic.Configs)
	if err := apply(configs); err != nil || validateOnly || maps.Equal(configs, topic.Configs) {
		return err
	}
	return s.changedUnless(s.server.opts.Cluster.UpdateTopicConfigs(ctx, topic.ID, apply), "set the configs of topic %s to %v", topic.Name, configs)
}

// apply edits a topic's own configs, and validates the result.
func (c configChange) apply(namespace *tenancy.Namespace, configs map[string]string) error {
	if c.replace {
		clear(configs)
	}
	for _, edit := range c.edits {
		switch edit.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			configs[edit.Name] = *edit.Value
		case kmsg.IncrementalAlterConfigOpDelete:
			delete(configs, edit.Name)
		default:
			if kind, _ := tenancy.TopicConfigType(edit.Name); kind != tenancy.TypeList {
				return explain(kerr.InvalidConfig, "topic config %q is not a list, so it takes no %s", edit.Name, edit.Op)
			}
			described := namespace.DescribeTopicConfigs(configs)
			i := slices.IndexFunc(described, func(config tenancy.TopicConfig) bool { return config.Name == edit.Name })
			configs[edit.Name] = editList(described[i].Value, edit)
		}
	}
	if err := tenancy.ValidateTopicConfigs(configs); err != nil {
		return explain(kerr.InvalidConfig, "%v", err)
	}
	return nil
}

// editList appends or subtracts items, in time that is linear in their number.
func editList(list string, edit configEdit) string {
	isComma := func(r rune) bool { return r == ',' }
	items, given := strings.FieldsFunc(list, isComma), strings.FieldsFuncSeq(*edit.Value, isComma)
	present := make(map[string]bool, len(items))
	for _, item := range items {
		present[item] = true
	}
	for item := range given {
		if edit.Op == kmsg.IncrementalAlterConfigOpSubtract {
			delete(present, item)
		} else if !present[item] && len(items) <= maxAdminElements { // So many are too long to be valid.
			items, present[item] = append(items, item), true
		}
	}
	return strings.Join(slices.DeleteFunc(items, func(item string) bool { return !present[item] }), ",")
}

func refuseAlterConfigs(req *kmsg.AlterConfigsRequest, reason string) *kmsg.AlterConfigsResponse {
	resp := kmsg.NewPtrAlterConfigsResponse()
	for _, r := range req.Resources {
		resp.Resources = append(resp.Resources,
			alteredConfigs(configResource{r.ResourceType, r.ResourceName}, configsRefusal(r.ResourceType, reason)))
	}
	return resp
}

func refuseIncrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest, reason string) *kmsg.IncrementalAlterConfigsResponse {
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for _, r := range req.Resources {
		reply := alteredConfigs(configResource{r.ResourceType, r.ResourceName}, configsRefusal(r.ResourceType, reason))
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource(reply))
	}
	return resp
}

func alteredConfigs(resource configResource, err error) kmsg.AlterConfigsResponseResource {
	return kmsg.AlterConfigsResponseResource{
		ResourceType: resource.kind, ResourceName: resource.name, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err),
	}
}
