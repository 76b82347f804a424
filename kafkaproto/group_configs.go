package kafkaproto

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/acl"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

// maxDescribedGroups bounds a reply. Unlike a topic, a group that does not exist has configs too.
const maxDescribedGroups = 2000

var (
	errNoGroupNamed  = explain(kerr.InvalidRequest, "name a group: there are no defaults for all to read or set")
	errTooManyGroups = explain(kerr.PolicyViolation, "one request may ask for the configs of %d groups: ask for this one in another", maxDescribedGroups)
)

func (s *scope) groupConfigs() *groupconfig.Registry { return s.server.opts.Groups.Configs() }

// refreshGroupConfigs takes in what was just set through another broker. Without the metadata
// store, the cache is what holds.
func (s *scope) refreshGroupConfigs(ctx context.Context) { s.server.freshGroupConfigs.refresh(ctx) }

func (s *scope) describeGroupConfigs(group string) ([]tenancy.TopicConfig, error) {
	if group == "" {
		return nil, errNoGroupNamed
	}
	return groupconfig.Describe(s.groupConfigs().Values(s.namespace.ID, group)), nil
}

func (s *scope) configuredGroups() []string {
	return slices.Sorted(maps.Keys(s.groupConfigs().All(s.namespace.ID)))
}

func changeGroupConfigs(ctx context.Context, s *scope, change configChange, validateOnly bool) error {
	if change.name == "" {
		return errNoGroupNamed
	}
	var result map[string]string
	changed, err := s.groupConfigs().Update(ctx, s.namespace.ID, change.name, func(values map[string]string) error {
		result = values
		return s.editGroupConfigs(change, values)
	}, validateOnly)
	if !changed || validateOnly {
		return err
	}
	return s.changedUnless(err, "set the configs of group %q to %v", change.name, result)
}

func (s *scope) editGroupConfigs(change configChange, values map[string]string) error {
	before, _ := groupconfig.Parse(values) // What this release would not take, the change may remove.
	if change.replace {
		clear(values)
	}
	for _, edit := range change.edits {
		switch {
		case edit.Op == kmsg.IncrementalAlterConfigOpSet:
			values[edit.Name] = *edit.Value
		case edit.Op == kmsg.IncrementalAlterConfigOpDelete:
			delete(values, edit.Name)
		case groupconfig.IsList(edit.Name):
			values[edit.Name] = editList(values[edit.Name], edit)
		default:
			return explain(kerr.InvalidConfig, "group config %q is not a list, so it takes no %s", edit.Name, edit.Op)
		}
	}
	after, err := groupconfig.Parse(values)
	if err != nil {
		return err
	}
	// The broker writes dead letters in its own right, so whoever directs them must have that right too.
	if after.DeadLetterTopic != "" && (after.DeadLetterTopic != before.DeadLetterTopic || after.DeadLetterCopy && !before.DeadLetterCopy) {
		return s.may(acl.Write, acl.Topic, after.DeadLetterTopic)
	}
	return nil
}

// addGroupDefaults gives the broker configs that bear on groups.
func addGroupDefaults(add func(name string, kind tenancy.ConfigType, value string)) {
	for name, value := range groupconfig.BrokerConfigs() {
		add(name, tenancy.TypeInt, value)
	}
	add("group.share.max.size", tenancy.TypeInt, strconv.Itoa(groups.MaxShareMembers))
	add("group.share.assignors", tenancy.TypeList, groups.ShareAssignor)
	add("group.coordinator.rebalance.protocols", tenancy.TypeList, "classic,consumer,share")
	add("errors.deadletterqueue.auto.create.topics.enable", tenancy.TypeBoolean, "false")
	add("errors.deadletterqueue.topic.name.prefix", tenancy.TypeString, "")
}
