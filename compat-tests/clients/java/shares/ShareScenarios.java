import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ShareConsumer;
import org.apache.kafka.common.GroupState;
import org.apache.kafka.common.TopicPartition;

/** Share groups, as Kafka has them. */
final class ShareScenarios {
    private ShareScenarios() {}

    /** Each poll accepts what the last one gave, on partitions that several brokers lead. */
    static void implicit(Queue q) throws Exception {
        final int partitions = 6;
        final int records = 3000;
        q.create(partitions, Map.of());
        q.s.produce(q.s.numbered(0, records, partitions), Map.of("compression.type", "gzip", "batch.size", 500));
        List<String> got = new ArrayList<>();
        try (var consumer = q.consumer(Map.of())) {
            while (got.size() < records) {
                Queue.next(consumer).forEach(r -> got.add(Queue.label(r)));
            }
            Queue.commit(consumer);
            var group = q.s.admin.describeShareGroups(List.of(q.s.group)).all().get().get(q.s.group);
            Session.expect("the group's state", group.groupState(), GroupState.STABLE);
            Session.expect("the members' partitions",
                    group.members().stream().map(m -> m.assignment().topicPartitions().size()).toList(), List.of(partitions));
        }
        expectEachOnce(got, records);
        q.awaitDone(partitions);
    }

    /** Four consumers hold records of one partition at the same time. */
    static void crowd(Queue q) throws Exception {
        final int records = 20;
        q.create(1, Map.of());
        q.s.produce(q.s.numbered(0, records, 1), Map.of());
        var consumers = Stream.generate(() -> q.consumer(Queue.ONE_BY_ONE)).limit(4).toList();
        List<String> got = new ArrayList<>();
        List<Runnable> acceptances = new ArrayList<>();
        for (var consumer : consumers) {
            for (var record : Queue.next(consumer)) {
                got.add(Queue.label(record));
                acceptances.add(() -> Queue.settle(consumer, record, AcknowledgeType.ACCEPT));
            }
        }
        acceptances.forEach(Runnable::run);
        Queue.drain(consumers, got, records);
        consumers.forEach(ShareConsumer::close);
        expectEachOnce(got, records);
        q.awaitDone(1);
    }

    private static void expectEachOnce(List<String> labels, int count) {
        Session.expect("the deliveries", labels.stream().sorted().toList(), IntStream.range(0, count).mapToObj(i -> i + "#1").sorted().toList());
    }

    /** One record is accepted, one rejected, one released and then accepted, and one released until its limit. */
    static void deadLetters(Queue q) throws Exception {
        String letters = "dlq." + q.s.topic;
        q.s.create(letters, 1, Map.of("errors.deadletterqueue.group.enable", "true"));
        q.create(1, Map.of(
                "errors.deadletterqueue.topic.name", letters,
                "errors.deadletterqueue.copy.record.enable", "true",
                "share.delivery.count.limit", "2"));
        try (var consumer = q.consumer(Queue.ONE_BY_ONE); var reader = q.s.consumer(Map.of("group.id", letters))) {
            reader.assign(List.of(new TopicPartition(letters, 0)));
            q.send("good");
            Queue.settle(consumer, Queue.expectNext(consumer, "good#1"), AcknowledgeType.ACCEPT);
            q.send("bad");
            Queue.settle(consumer, Queue.expectNext(consumer, "bad#1"), AcknowledgeType.REJECT);
            expectLetter(q, Session.take(reader, 1), "bad", 1, 1, "Offset rejected by client.");
            q.send("slow");
            Queue.settle(consumer, Queue.expectNext(consumer, "slow#1"), AcknowledgeType.RELEASE);
            Queue.settle(consumer, Queue.expectNext(consumer, "slow#2"), AcknowledgeType.ACCEPT);
            q.send("poison");
            Queue.settle(consumer, Queue.expectNext(consumer, "poison#1"), AcknowledgeType.RELEASE);
            Queue.settle(consumer, Queue.expectNext(consumer, "poison#2"), AcknowledgeType.RELEASE);
            expectLetter(q, Session.take(reader, 1), "poison", 3, 2, "Offset delivery count exceeded the threshold.");
        }
        q.awaitDone(1);
    }

    private static void expectLetter(Queue q, List<ConsumerRecord<String, String>> got, String value, int offset, int deliveries, String why) {
        Session.expect("the dead letters", got.stream().map(r -> r.key() + " " + r.value()).toList(), List.of(value.charAt(0) + " " + value));
        Map<String, String> headers = new TreeMap<>();
        got.get(0).headers().forEach(h -> headers.put(h.key(), new String(h.value(), StandardCharsets.UTF_8)));
        Session.expect("the headers of " + value, headers, Map.of(
                "__dlq.errors.topic", q.s.topic,
                "__dlq.errors.partition", "0",
                "__dlq.errors.offset", Integer.toString(offset),
                "__dlq.errors.group", q.s.group,
                "__dlq.errors.delivery.count", Integer.toString(deliveries),
                "__dlq.errors.message", why));
    }

    /**
     * A renewed record stays with its consumer, under a new lock. That shows without a race when the new lock is the
     * shorter: the first was for an hour, and yet the record goes to another consumer.
     */
    static void renew(Queue q) throws Exception {
        q.create(1, Map.of());
        q.send("a");
        try (var first = q.consumer(Queue.ONE_BY_ONE); var second = q.consumer(Queue.ONE_BY_ONE)) {
            Queue.settle(first, Queue.expectNext(first, "a#1"), AcknowledgeType.RENEW);
            var held = Queue.expectNext(first, "a#1");
            Session.expect("the lock", first.acquisitionLockTimeoutMs(), Optional.of(3_600_000));
            q.configure(Map.of("share.record.lock.duration.ms", "1000"));
            Session.waitUntil("the leader to hear of the shorter lock", () -> {
                Queue.settle(first, held, AcknowledgeType.RENEW);
                Queue.expectNext(first, "a#1");
                return first.acquisitionLockTimeoutMs().equals(Optional.of(1000));
            });
            Session.expect("the record that another gets", Queue.next(second).get(0).value(), "a");
        }
    }
}
