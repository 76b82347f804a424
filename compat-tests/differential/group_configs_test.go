package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func groupResource(name string) fields {
	return fields{"ResourceType": kmsg.ConfigResourceTypeGroupConfig, "ResourceName": name}
}

// configureGroup sets configs, which are names and values in turn.
func (s *script) configureGroup(group string, configs ...string) {
	s.t.Helper()
	s.newest().must(kmsg.IncrementalAlterConfigs, groupResource(group), fields{"Configs": configList(configs...)})
}

func groupConfigs(s *script) {
	group := groupResource(s.name("g"))
	const limit, remove, add = "share.delivery.count.limit", 1, 2
	s.each(kmsg.DescribeConfigs, group, fields{}, groupResource(""))
	for _, key := range []kmsg.Key{kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs} {
		for _, variation := range []fields{
			{"ValidateOnly": true}, {"Value": "often"}, {"Value": nil}, {"Name": "no.such"}, {"Name": "retention.ms"}, groupResource(""), {},
			{"Configs": configList("share.auto.offset.reset", "earliest", "consumer.session.timeout.ms", "50000")},
			{"Configs": configList("share.isolation.level", "read_committed", limit, "0")}, {"Configs": nil},
		} {
			s.send(key, group, fields{"Name": limit, "Value": "7"}, variation)
			s.send(kmsg.DescribeConfigs, group, fields{"ConfigNames": []string{limit, "share.auto.offset.reset", "share.isolation.level", "no.such"}})
		}
	}
	s.send(kmsg.DescribeConfigs, group, fields{"IncludeSynonyms": true, "IncludeDocumentation": true})
	s.each(kmsg.IncrementalAlterConfigs, group.with(fields{"Name": limit, "Value": "3"}),
		fields{"Op": add}, fields{"Op": remove, "Name": "no.such"}, fields{"Configs": []fields{{}, {}}}, fields{"Op": remove})
	s.send(kmsg.DescribeConfigs, group)
	s.newest().send(kmsg.ListConfigResources, fields{"ResourceTypes": []int8{32}})
}

// groupConfigValues offers every group config that Kafka lists a value of every kind.
func groupConfigValues(s *script) {
	group := groupResource(s.name("g"))
	for _, config := range s.must(kmsg.DescribeConfigs, group).Response.(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
		for _, value := range []string{
			"", " 5 ", "-1", "0", "1", "2", "25", "26", "99", "100", "999", "1000", "5000", "5001", "10000", "10001", "15000", "15001", "44999", "45000",
			"1800000", "1800001", "3600000", "3600001", "2147483648", "TRUE", "false", "text", "dlq.a", "__dlq", "no/slash", "earliest", "LATEST", "none", "by_duration", "by_duration:PT1H",
			"by_duration:P2DT3.5S", "by_duration:-PT1H", "by_duration:1h", "read_committed", "READ_COMMITTED",
		} {
			checker := s
			if config.Name == "errors.deadletterqueue.topic.name" && strings.ContainsAny(value, "/:") {
				checker = s.allowing("dead-letter-name")
			}
			checker.start(kmsg.IncrementalAlterConfigs, group, fields{"Name": config.Name, "Value": value, "ValidateOnly": true})()
		}
	}

	// A consumer group hears of its interval, and keeps its configs when it is deleted.
	name := s.name("h")
	member := fields{"Group": name, "MemberID": "a"}
	s.configureGroup(name, "consumer.heartbeat.interval.ms", "6000")
	s.must(kmsg.ConsumerGroupHeartbeat, member, consumerJoinOf(barrierTopic))
	s.must(kmsg.ConsumerGroupHeartbeat, member, leaving)
	s.must(kmsg.DeleteGroups, fields{"Groups": name})
	s.send(kmsg.DescribeConfigs, groupResource(name))
	s.must(kmsg.AlterConfigs, groupResource(name), fields{"Configs": nil})
	s.send(kmsg.ListConfigResources, fields{"ResourceTypes": []int8{32}})
}
