import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.common.errors.GroupMaxSizeReachedException;

/** The group configs that Kafka lacks, with Kafka's own clients. */
final class ExtraScenarios {
    private ExtraScenarios() {}

    /** A released record comes back, and no sooner than its delay. */
    static void delay(Queue q) throws Exception {
        Duration delay = Duration.ofSeconds(2);
        q.create(1, Map.of("share.redelivery.delay.ms", Long.toString(delay.toMillis())));
        q.send("a");
        try (var consumer = q.consumer(Queue.ONE_BY_ONE)) {
            var record = Queue.expectNext(consumer, "a#1");
            long before = System.nanoTime();
            Queue.settle(consumer, record, AcknowledgeType.RELEASE);
            record = Queue.expectNext(consumer, "a#2");
            Duration waited = Duration.ofNanos(System.nanoTime() - before);
            Session.expect("whether " + waited + " is a whole delay", waited.plusMillis(1).compareTo(delay) >= 0, true);
            Queue.settle(consumer, record, AcknowledgeType.ACCEPT);
        }
        q.awaitDone(1);
    }

    /** A later record passes one that waits. */
    static void longDelay(Queue q) throws Exception {
        q.create(1, Map.of("share.redelivery.delay.ms", "3600000"));
        q.send("a");
        try (var consumer = q.consumer(Queue.ONE_BY_ONE)) {
            Queue.settle(consumer, Queue.expectNext(consumer, "a#1"), AcknowledgeType.RELEASE);
            q.send("b");
            Queue.settle(consumer, Queue.expectNext(consumer, "b#1"), AcknowledgeType.ACCEPT);
        }
    }

    /** While one consumer holds a key, another gets the other keys. A release does not let a later record pass. */
    static void keyOrder(Queue q) throws Exception {
        q.create(1, Map.of("share.order.by.key", "true"));
        q.send("a1", "a2", "b1", "c1", "d1", "e1", "a3", "b2", "c2", "d2", "e2");
        List<String> got = new ArrayList<>();
        try (var first = q.consumer(Queue.ONE_BY_ONE); var second = q.consumer(Queue.ONE_BY_ONE)) {
            var held = Queue.expectNext(first, "a1#1");
            Queue.drain(List.of(second), got, 4);
            Session.expect("deliveries of the key that is held", ofKey(got, "a"), List.of());
            Queue.settle(first, held, AcknowledgeType.RELEASE);
            Queue.drain(List.of(first, second), got, 11);
        }
        Session.expect("deliveries of a", ofKey(got, "a"), List.of("a1#2", "a2#1", "a3#1"));
        for (String key : List.of("b", "c", "d", "e")) {
            Session.expect("deliveries of " + key, ofKey(got, key), List.of(key + "1#1", key + "2#1"));
        }
        q.awaitDone(1);
    }

    private static List<String> ofKey(List<String> labels, String key) {
        return labels.stream().filter(label -> label.startsWith(key)).toList();
    }

    /** A second member is refused, which does not disturb the first. Once that has left, another may join. */
    static void exclusive(Queue q, String protocol) throws Exception {
        q.create(2, Map.of("consumer.exclusive", "true"));
        Map<String, Object> settings = Map.of("group.protocol", protocol);
        Member first = new Member(q.s, settings);
        Member.pollUntil("the assignment", List.of(first), () -> first.owned().size() == 2);
        Member second = new Member(q.s, settings);
        try {
            Member.pollUntil("a refusal", List.of(first, second), () -> !second.owned().isEmpty());
            throw new AssertionError("a second member was given partitions");
        } catch (GroupMaxSizeReachedException refused) {
            second.consumer.close();
        }
        q.send("a");
        Member.pollUntil("the first member's record", List.of(first), () -> !first.values.isEmpty());
        Session.expect("partitions revoked", first.revoked, Set.of());
        first.consumer.close();

        Member successor = new Member(q.s, settings);
        q.send("b");
        Member.pollUntil("the successor's record", List.of(successor), () -> !successor.values.isEmpty());
        Session.expect("the successor's records", successor.values, List.of("b"));
        successor.consumer.close();
    }
}
