import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ConfigEntry.ConfigSource;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.GroupIdNotFoundException;
import org.apache.kafka.common.errors.GroupNotEmptyException;
import org.apache.kafka.common.errors.InvalidConfigurationException;
import org.apache.kafka.common.errors.InvalidPartitionsException;
import org.apache.kafka.common.errors.InvalidTopicException;
import org.apache.kafka.common.errors.OffsetOutOfRangeException;
import org.apache.kafka.common.errors.TopicExistsException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;

/** The admin client manages topics and groups, and gets Kafka's errors. */
final class AdminScenarios {
    private AdminScenarios() {}

    static void topics(Session s) throws Exception {
        var cluster = s.admin.describeCluster();
        Session.expect("the cluster ID is empty", cluster.clusterId().get().isEmpty(), false);
        Session.expect("brokers",
                cluster.nodes().get().stream().map(n -> n.host() + ":" + n.port()).collect(Collectors.toSet()),
                Set.of(s.bootstrap.split(",")));

        s.create(s.topic, 2, Map.of("retention.ms", "3600000"));
        Session.expectError("creating twice", create(s, s.topic, Map.of()), TopicExistsException.class);
        Session.expectError("a bad name", create(s, "a b", Map.of()), InvalidTopicException.class);
        Session.expectError("a bad config", create(s, s.topic + "-bad", Map.of("retention.ms", "soon")),
                InvalidConfigurationException.class);
        grow(s, 3).get();
        Session.waitUntil("the new partition", () -> {
            try (var consumer = s.consumer(Map.of())) {
                return consumer.partitionsFor(s.topic).size() == 3;
            }
        });
        Session.expectError("shrinking", grow(s, 1), InvalidPartitionsException.class);

        var resource = new ConfigResource(ConfigResource.Type.TOPIC, s.topic);
        Config config = s.admin.describeConfigs(List.of(resource)).all().get().get(resource);
        expectConfig(config, "retention.ms", "3600000", ConfigSource.DYNAMIC_TOPIC_CONFIG);
        expectConfig(config, "cleanup.policy", "delete", ConfigSource.DEFAULT_CONFIG);

        s.produce(s.numbered(0, 5, 1), Map.of());
        var partition = new TopicPartition(s.topic, 0);
        var latest = s.admin.listOffsets(Map.of(partition, OffsetSpec.latest())).partitionResult(partition);
        Session.expect("the end offset", latest.get().offset(), 5L);

        s.admin.deleteTopics(List.of(s.topic)).all().get();
        Session.waitUntil("the topic to go", () -> !s.admin.listTopics().names().get().contains(s.topic));
        Session.expectError("deleting twice", s.admin.deleteTopics(List.of(s.topic)).all(),
                UnknownTopicOrPartitionException.class);
    }

    static void groups(Session s) throws Exception {
        s.create(s.topic, 2, Map.of());
        s.produce(s.numbered(0, 4, 2), Map.of());
        Member member = new Member(s, Map.of());
        Member.pollUntil("the records", List.of(member), () -> member.values.size() == 4);
        Session.expect("the group is listed", listed(s), true);

        var group = s.admin.describeConsumerGroups(List.of(s.group)).all().get().get(s.group);
        Session.expect("the assignor", group.partitionAssignor(), "range");
        Session.expect("members",
                group.members().stream().map(m -> m.clientId() + " " + m.assignment().topicPartitions().size()).toList(),
                List.of(s.clientId + " 2"));
        var offsets = s.admin.listConsumerGroupOffsets(s.group).partitionsToOffsetAndMetadata().get();
        Session.expect("commits", offsets.values().stream().map(o -> o.offset()).toList(), List.of(2L, 2L));

        Session.expectError("deleting a live group", delete(s), GroupNotEmptyException.class);
        member.consumer.close();
        delete(s).get();
        Session.expect("the deleted group is listed", listed(s), false);
        Session.expectError("deleting twice", delete(s), GroupIdNotFoundException.class);
    }

    static void changes(Session s) throws Exception {
        s.create(s.topic, 2, Map.of());
        s.produce(s.numbered(0, 10, 1), Map.of());
        var partition = new TopicPartition(s.topic, 0);
        changeConfigs(s);
        changeOffsets(s, partition, new TopicPartition(s.topic, 1));

        var brokers = s.admin.describeCluster().nodes().get().stream().map(Node::id).toList();
        long bytes = s.admin.describeLogDirs(brokers).allDescriptions().get().values().stream()
                .flatMap(dirs -> dirs.values().stream())
                .filter(dir -> dir.replicaInfos().containsKey(partition))
                .mapToLong(dir -> dir.replicaInfos().get(partition).size())
                .sum();
        Session.expect("a size of " + bytes + " fits ten small records", bytes > 100 && bytes < 2000, true);
        Session.expect("reassignments", s.admin.listPartitionReassignments().reassignments().get(), Map.of());

        var deleted = s.admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(4)));
        Session.expect("the low watermark", deleted.lowWatermarks().get(partition).get().lowWatermark(), 4L);
        Session.expectError("deleting past the end",
                s.admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(11))).all(),
                OffsetOutOfRangeException.class);
        try (var consumer = s.consumer(Map.of())) {
            consumer.assign(List.of(partition));
            Session.expect("the first record left", Session.take(consumer, 6).get(0).value(), "4");
        }
    }

    private static void changeConfigs(Session s) throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, s.topic);
        alter(s, resource, AlterConfigOp.OpType.SET, "7200000").get();
        Session.waitUntil("the new config", () -> retention(s, resource).value().equals("7200000"));
        Session.expectError("a bad config", alter(s, resource, AlterConfigOp.OpType.SET, "soon"),
                InvalidConfigurationException.class);
        alter(s, resource, AlterConfigOp.OpType.DELETE, null).get();
        Session.waitUntil("the default config", () -> retention(s, resource).isDefault());
    }

    private static void changeOffsets(Session s, TopicPartition deleted, TopicPartition kept) throws Exception {
        var commit = new OffsetAndMetadata(0, "a note");
        s.admin.alterConsumerGroupOffsets(s.group, Map.of(deleted, new OffsetAndMetadata(7), kept, commit)).all().get();
        s.admin.deleteConsumerGroupOffsets(s.group, Set.of(deleted)).all().get();
        Session.expect("commits", s.admin.listConsumerGroupOffsets(s.group).partitionsToOffsetAndMetadata().get(),
                Map.of(kept, commit));
    }

    private static Future<Void> alter(Session s, ConfigResource resource, AlterConfigOp.OpType type, String retention) {
        var change = new AlterConfigOp(new ConfigEntry("retention.ms", retention), type);
        return s.admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all();
    }

    private static ConfigEntry retention(Session s, ConfigResource resource) throws Exception {
        return s.admin.describeConfigs(List.of(resource)).all().get().get(resource).get("retention.ms");
    }

    private static void expectConfig(Config config, String name, String value, ConfigSource source) {
        Session.expect(name, List.of(config.get(name).value(), config.get(name).source()), List.of(value, source));
    }

    private static Future<Void> create(Session s, String topic, Map<String, String> configs) {
        return s.admin.createTopics(List.of(new NewTopic(topic, 1, (short) -1).configs(configs))).all();
    }

    private static Future<Void> grow(Session s, int partitions) {
        return s.admin.createPartitions(Map.of(s.topic, NewPartitions.increaseTo(partitions))).all();
    }

    private static Future<Void> delete(Session s) {
        return s.admin.deleteConsumerGroups(List.of(s.group)).all();
    }

    @SuppressWarnings({"deprecation", "removal"}) // Its successor, listGroups, is not in 2.8.
    private static boolean listed(Session s) throws Exception {
        return s.admin.listConsumerGroups().all().get().stream().anyMatch(g -> g.groupId().equals(s.group));
    }
}
