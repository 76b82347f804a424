package kafkaproto

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/acl"
)

// configFromStartup is the source of what Kafka would have in server.properties.
const configFromStartup = tenancy.ConfigSource(kmsg.ConfigSourceStaticBrokerConfig)

func serveDescribeConfigs(ctx context.Context, s *scope, req *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	resp := kmsg.NewPtrDescribeConfigsResponse()
	isGroup := func(r kmsg.DescribeConfigsRequestResource) bool {
		return r.ResourceType == kmsg.ConfigResourceTypeGroupConfig
	}
	if slices.ContainsFunc(req.Resources, isGroup) {
		s.refreshGroupConfigs(ctx)
	}
	seen, groups := make(map[configResource]bool, len(req.Resources)), 0
	for _, resource := range req.Resources {
		// Repeats would let a small request ask for a huge reply.
		key := configResource{resource.ResourceType, resource.ResourceName}
		if seen[key] {
			continue
		}
		seen[key] = true

		var configs []tenancy.TopicConfig
		err := s.mayConfigure(acl.DescribeConfigs, key)
		if isGroup(resource) {
			if groups++; groups > maxDescribedGroups {
				err = cmp.Or(err, errTooManyGroups)
			}
		}
		if err == nil {
			configs, err = resourceConfigs(ctx, s, key.kind, key.name)
		}
		reply := configsError(resource, err)
		for _, config := range configs {
			if len(resource.ConfigNames) == 0 || slices.Contains(resource.ConfigNames, config.Name) {
				reply.Configs = append(reply.Configs, describeConfig(req, config, key.kind == kmsg.ConfigResourceTypeBroker))
			}
		}
		resp.Resources = append(resp.Resources, reply)
	}
	return resp
}

func resourceConfigs(ctx context.Context, s *scope, kind kmsg.ConfigResourceType, name string) ([]tenancy.TopicConfig, error) {
	switch {
	case kind == kmsg.ConfigResourceTypeTopic:
		if err := cluster.ValidateTopicName(name); err != nil {
			return nil, err
		}
		topic, err := s.find(ctx, topicRef{name: name, need: acl.DescribeConfigs})
		if err != nil {
			return nil, err
		}
		return s.namespace.DescribeTopicConfigs(topic.Configs), nil
	case kind == kmsg.ConfigResourceTypeGroupConfig:
		return s.describeGroupConfigs(name)
	case kind != kmsg.ConfigResourceTypeBroker:
		return nil, explain(kerr.InvalidRequest, "only topics, groups and brokers have configs, not resources of type %d", kind)
	case name == "": // The cluster-wide defaults that have been set.
		unset := func(c tenancy.TopicConfig) bool { return c.Source != tenancy.ConfigFromPolicy }
		return slices.DeleteFunc(brokerConfigs(s), unset), nil
	case name != strconv.Itoa(int(s.self())):
		return nil, explain(kerr.InvalidRequest, "this is broker %d, which cannot describe broker %q", s.self(), name)
	default:
		return brokerConfigs(s), nil
	}
}

// brokerConfigs are those of Kafka's that mean something here, as they hold for the namespace.
func brokerConfigs(s *scope) []tenancy.TopicConfig {
	var configs []tenancy.TopicConfig
	for _, config := range s.namespace.DescribeTopicConfigs(nil) {
		if config.BrokerName != "" {
			config.Name = config.BrokerName
			configs = append(configs, config)
		}
	}
	add := func(name string, kind tenancy.ConfigType, value string) {
		configs = append(configs, tenancy.TopicConfig{
			Name: name, Value: value, Type: kind, Source: configFromStartup,
			Synonyms: []tenancy.ConfigSynonym{{Name: name, Value: value, Source: configFromStartup}},
		})
	}
	self, policy := s.server.opts.Cluster.Self(), &s.namespace.Policy
	add("broker.id", tenancy.TypeInt, strconv.Itoa(int(self.ID)))
	add("node.id", tenancy.TypeInt, strconv.Itoa(int(self.ID)))
	if self.Rack != "" {
		add("broker.rack", tenancy.TypeString, self.Rack)
	}
	add("advertised.listeners", tenancy.TypeList, s.protocol+"://"+self.Listeners[s.listener])
	add("auto.create.topics.enable", tenancy.TypeBoolean, strconv.FormatBool(policy.AutoCreateTopics))
	add("num.partitions", tenancy.TypeInt, strconv.Itoa(int(policy.DefaultPartitions)))
	add("default.replication.factor", tenancy.TypeInt, strconv.Itoa(reportedReplicas))
	add("delete.topic.enable", tenancy.TypeBoolean, "true")
	add("connections.max.idle.ms", tenancy.TypeLong, strconv.FormatInt(idleTimeout.Milliseconds(), 10))
	add("max.connections", tenancy.TypeInt, strconv.Itoa(maxConnections))
	add("socket.request.max.bytes", tenancy.TypeInt, strconv.Itoa(maxProduceFrameBytes))
	add("fetch.max.bytes", tenancy.TypeInt, strconv.Itoa(maxFetchBytes))
	addGroupDefaults(add)
	slices.SortFunc(configs, func(a, b tenancy.TopicConfig) int { return strings.Compare(a.Name, b.Name) })
	return configs
}

func describeConfig(req *kmsg.DescribeConfigsRequest, config tenancy.TopicConfig, readOnly bool) kmsg.DescribeConfigsResponseResourceConfig {
	reply := kmsg.DescribeConfigsResponseResourceConfig{
		Name: config.Name, Value: new(config.Value), ReadOnly: readOnly,
		IsDefault: config.Source == tenancy.ConfigFromDefault,
		Source:    kmsg.ConfigSource(config.Source), ConfigType: kmsg.ConfigType(config.Type),
	}
	if req.IncludeDocumentation && config.Documentation != "" {
		reply.Documentation = new(config.Documentation)
	}
	if req.IncludeSynonyms {
		for _, synonym := range config.Synonyms {
			reply.ConfigSynonyms = append(reply.ConfigSynonyms, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
				Name: synonym.Name, Value: new(synonym.Value), Source: kmsg.ConfigSource(synonym.Source),
			})
		}
	}
	return reply
}

func refuseDescribeConfigs(req *kmsg.DescribeConfigsRequest, reason string) *kmsg.DescribeConfigsResponse {
	resp := kmsg.NewPtrDescribeConfigsResponse()
	for _, resource := range req.Resources {
		resp.Resources = append(resp.Resources, configsError(resource, configsRefusal(resource.ResourceType, reason)))
	}
	return resp
}

func configsError(resource kmsg.DescribeConfigsRequestResource, err error) kmsg.DescribeConfigsResponseResource {
	return kmsg.DescribeConfigsResponseResource{
		ResourceType: resource.ResourceType, ResourceName: resource.ResourceName,
		ErrorCode: errorCode(err), ErrorMessage: errorMessage(err),
	}
}
