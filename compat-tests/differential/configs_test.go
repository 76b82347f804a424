package differential

import "github.com/twmb/franz-go/pkg/kmsg"

func topicResource(name string) fields {
	return fields{"ResourceType": kmsg.ConfigResourceTypeTopic, "ResourceName": name}
}

func configs(s *script) {
	topic := topicResource(s.topic("t", 1, "retention.ms", "86400000", "compression.type", "gzip"))
	missing := topicResource(s.name("missing"))
	s.each(kmsg.DescribeConfigs, topic,
		fields{}, fields{"IncludeSynonyms": true, "IncludeDocumentation": true}, fields{"ConfigNames": []string{"retention.ms", "no.such"}},
		fields{"ConfigNames": []string{}}, missing, topicResource("no/slash"), topicResource(""), fields{"ResourceType": 9})
	s.allowing("repeated-resource").send(kmsg.DescribeConfigs, topic, fields{"Resources": []fields{{}, {}}})

	broker := fields{"ResourceType": kmsg.ConfigResourceTypeBroker, "ResourceName": "1"}
	s.each(kmsg.DescribeConfigs, broker, fields{"ResourceName": "2"}, fields{"ResourceName": "one"})
	s.allowing("broker-configs").each(kmsg.DescribeConfigs, broker, fields{}, fields{"ResourceName": ""})
	for _, kind := range []int{8, 16, 32} {
		s.allowing("broker-configs").send(kmsg.DescribeConfigs, broker, fields{"ResourceType": kind})
	}

	for _, key := range []kmsg.Key{kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs} {
		for _, variation := range []fields{
			{"ValidateOnly": true}, {"Value": "soon"}, {"Value": nil}, {"Name": "no.such"}, missing, missing.with(fields{"Value": "soon"}), topicResource("no/slash"), topicResource(""),
			{"ResourceType": 9}, broker.with(fields{"ResourceName": "2"}), broker.with(fields{"Name": "node.id"}),
			{}, {"Configs": configList("min.compaction.lag.ms", "9", "max.compaction.lag.ms", "8")}, {"Configs": nil},
		} {
			s.send(key, topic, fields{"Name": "flush.messages", "Value": "7"}, variation)
			s.send(kmsg.DescribeConfigs, topic)
		}
		if key == kmsg.IncrementalAlterConfigs {
			s.each(key, topic.with(fields{"Name": "flush.messages", "Value": "7"}), fields{"Configs": []fields{{}, {}}}, fields{"Resources": []fields{{}, {}}})
		}
		s.allowing("altering-brokers").send(key, broker, fields{"Name": "log.retention.ms", "Value": "86400000", "ValidateOnly": true})
	}

	const remove, add, subtract = 1, 2, 3
	for _, edit := range []fields{
		{"Op": add, "Value": "compact"}, {"Op": add, "Value": "compact,delete"}, {"Op": add, "Value": "shred"}, {"Op": add, "Value": nil},
		{"Op": subtract, "Value": "shred"}, {"Op": subtract, "Value": "delete"}, {"Op": subtract, "Value": "compact"},
		{"Op": add, "Value": "delete"}, {"Op": remove}, {"Op": remove, "Name": "no.such"}, {"Op": subtract, "Value": "compact"},
		{"Op": add, "Name": "retention.ms", "Value": "1"}, {"Op": add, "Name": "no.such", "Value": "1"},
		{"Op": add, "Name": "leader.replication.throttled.replicas", "Value": "0:1,1:1"},
	} {
		s.send(kmsg.IncrementalAlterConfigs, topic, fields{"Name": "cleanup.policy"}, edit)
		s.send(kmsg.DescribeConfigs, topic)
	}
	s.send(kmsg.IncrementalAlterConfigs, broker, fields{"Op": remove, "Name": "leader.replication.throttled.rate"})
}

// configValues offers every topic config that Kafka lists a value of every kind.
func configValues(s *script) {
	listed := s.must(kmsg.DescribeConfigs, topicResource(s.topic("t", 1))).Response.(*kmsg.DescribeConfigsResponse)
	for _, config := range listed.Resources[0].Configs {
		for _, value := range []string{
			*config.Value, "", " 1 ", "+5", "-3", "-2", "-1", "0", "0.5", "1e-1", "10", "23", "1048576", "2147483647", "2147483648",
			"9223372036854775807", "9223372036854775808", "TRUE", "false", "text", "zstd", "*", "0:1, 1:1", "compact, delete", "delete,delete",
		} {
			checker := s
			if config.Name == "remote.storage.enable" {
				checker = s.allowing("remote-configs")
			}
			checker.start(kmsg.CreateTopics, newTopic(s.name("checked"), 1, config.Name, value), fields{"ValidateOnly": true})()
		}
	}
}
