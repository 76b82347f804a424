import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ListShareGroupOffsetsSpec;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.consumer.ShareConsumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;

/** One scenario's topic and share group. */
final class Queue {
    /** Makes a consumer that acknowledges by hand, and asks for one record at a time. It may fetch one ahead. */
    static final Map<String, Object> ONE_BY_ONE =
            Map.of("share.acknowledgement.mode", "explicit", "share.acquire.mode", "record_limit", "max.poll.records", 1);

    final Session s;

    Queue(Session s) {
        this.s = s;
    }

    /** Makes the topic. No lock of the group's expires during a test. */
    void create(int partitions, Map<String, String> groupConfigs) throws Exception {
        s.create(s.topic, partitions, Map.of());
        Map<String, String> all = new HashMap<>(Map.of(
                "share.auto.offset.reset", "earliest",
                "share.heartbeat.interval.ms", "200",
                "share.record.lock.duration.ms", "3600000"));
        all.putAll(groupConfigs);
        configure(all);
    }

    void configure(Map<String, String> configs) throws Exception {
        List<AlterConfigOp> changes = new ArrayList<>();
        configs.forEach((name, value) -> changes.add(new AlterConfigOp(new ConfigEntry(name, value), AlterConfigOp.OpType.SET)));
        s.admin.incrementalAlterConfigs(Map.of(new ConfigResource(ConfigResource.Type.GROUP, s.group), changes)).all().get();
    }

    /** Sends values to the first partition. The key of each is its first letter. */
    void send(String... values) throws Exception {
        s.produce(Arrays.stream(values).map(v -> new ProducerRecord<>(s.topic, 0, v.substring(0, 1), v)).toList(), Map.of());
    }

    ShareConsumer<String, String> consumer(Map<String, Object> overrides) {
        var settings = s.settings(Map.of("group.id", s.group, "fetch.max.wait.ms", 100), overrides);
        var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(s.topic));
        return consumer;
    }

    /** Returns the records of the first poll that has any. */
    static List<ConsumerRecord<String, String>> next(ShareConsumer<String, String> consumer) throws Exception {
        List<ConsumerRecord<String, String>> records = new ArrayList<>();
        Session.waitUntil("a record", () -> {
            consumer.poll(Session.POLL).forEach(records::add);
            return !records.isEmpty();
        });
        return records;
    }

    /** Returns the next record, which must come alone, and be the one that {@link #label} calls so. */
    static ConsumerRecord<String, String> expectNext(ShareConsumer<String, String> consumer, String label) throws Exception {
        var records = next(consumer);
        Session.expect("the next records", records.stream().map(Queue::label).toList(), List.of(label));
        return records.get(0);
    }

    /** Gives a record's value and delivery count, as in "a1#2". */
    static String label(ConsumerRecord<String, String> record) {
        return record.value() + "#" + record.deliveryCount().orElseThrow();
    }

    /** Has the consumers accept whatever they get, and adds its labels to a list, until that is long enough. */
    static void drain(List<ShareConsumer<String, String>> consumers, List<String> labels, int count) throws Exception {
        Session.waitUntil(count + " deliveries", () -> {
            for (var consumer : consumers) {
                for (var record : consumer.poll(Session.POLL)) {
                    labels.add(label(record));
                    settle(consumer, record, AcknowledgeType.ACCEPT);
                }
            }
            return labels.size() >= count;
        });
    }

    static void settle(ShareConsumer<String, String> consumer, ConsumerRecord<String, String> record, AcknowledgeType type) {
        consumer.acknowledge(record, type);
        commit(consumer);
    }

    static void commit(ShareConsumer<String, String> consumer) {
        consumer.commitSync(Session.PATIENCE).forEach((partition, error) -> Session.expect("acknowledging", error, Optional.empty()));
    }

    /** Waits until the group has no lag on any partition. */
    void awaitDone(int partitions) throws Exception {
        Session.waitUntil("the group to have no lag", () -> {
            var offsets = s.admin.listShareGroupOffsets(Map.of(s.group, new ListShareGroupOffsetsSpec()))
                    .partitionsToOffsetInfo(s.group).get().values();
            return offsets.stream().filter(o -> o != null && o.lag().equals(Optional.of(0L))).count() == partitions;
        });
    }
}
