import java.time.Duration;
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

    /** Later records pass one that waits. */
    static void longDelay(Queue q) throws Exception {
        q.create(1, Map.of("share.redelivery.delay.ms", "3600000"));
        q.send("a", "b", "c");
        try (var consumer = q.consumer(Queue.ONE_BY_ONE)) {
            Queue.settle(consumer, Queue.expectNext(consumer, "a#1"), AcknowledgeType.RELEASE);
            Queue.settle(consumer, Queue.expectNext(consumer, "b#1"), AcknowledgeType.ACCEPT);
            Queue.settle(consumer, Queue.expectNext(consumer, "c#1"), AcknowledgeType.ACCEPT);
        }
    }

    /** While one consumer holds a key, another gets the other keys. A release does not let a later record pass. */
    static void keyOrder(Queue q) throws Exception {
        q.create(1, Map.of("share.order.by.key", "true"));
        q.send("a1", "a2", "b1", "a3", "b2", "c1");
        try (var first = q.consumer(Queue.ONE_BY_ONE); var second = q.consumer(Queue.ONE_BY_ONE)) {
            var held = Queue.expectNext(first, "a1#1");
            for (String label : List.of("b1#1", "b2#1", "c1#1")) {
                Queue.settle(second, Queue.expectNext(second, label), AcknowledgeType.ACCEPT);
            }
            Queue.settle(first, held, AcknowledgeType.RELEASE);
            for (String label : List.of("a1#2", "a2#1", "a3#1")) {
                Queue.settle(second, Queue.expectNext(second, label), AcknowledgeType.ACCEPT);
            }
        }
        q.awaitDone(1);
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
