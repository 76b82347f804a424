import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.ProducerFencedException;

/** A transaction's records and offsets appear together or not at all. 2.8 has the older protocol, and 4.4 KIP-890's. */
final class TransactionScenarios {
    private static final int PARTITIONS = 2;

    private TransactionScenarios() {}

    static void all(Session s) throws Exception {
        s.create(s.topic, PARTITIONS, Map.of());
        try (var producer = producer(s)) {
            commitAndAbort(s, producer);
            fence(s, producer);
        }
        expectValues(s, "read_committed", List.of("committed", "last"));
        expectValues(s, "read_uncommitted", List.of("committed", "aborted", "fenced", "last"));
    }

    private static void commitAndAbort(Session s, KafkaProducer<String, String> producer) throws Exception {
        String input = s.topic + "-input";
        s.create(input, 1, Map.of());
        var partition = new TopicPartition(input, 0);
        try (var member = s.consumer(Map.of("isolation.level", "read_committed"))) {
            member.subscribe(List.of(input));
            Session.waitUntil("an assignment", () -> member.poll(Session.POLL).isEmpty() && !member.assignment().isEmpty());
            // This ends the offset fetch that polling began. The client would reuse its reply for the next question.
            Session.expect("the first position", member.position(partition), 0L);

            begin(s, producer, "committed");
            producer.sendOffsetsToTransaction(Map.of(partition, new OffsetAndMetadata(1)), member.groupMetadata());
            var written = new TopicPartition(s.topic, 0);
            Session.expect("the stable end in a transaction", member.endOffsets(List.of(written)), Map.of(written, 0L));
            producer.commitTransaction();
            Session.expect("the commit", member.committed(Set.of(partition)).get(partition).offset(), 1L);

            begin(s, producer, "aborted");
            producer.sendOffsetsToTransaction(Map.of(partition, new OffsetAndMetadata(2)), member.groupMetadata());
            producer.abortTransaction();
            Session.expect("the commit after an abort", member.committed(Set.of(partition)).get(partition).offset(), 1L);
        }
    }

    private static void fence(Session s, KafkaProducer<String, String> producer) throws Exception {
        begin(s, producer, "fenced");
        try (var successor = producer(s)) {
            try {
                producer.commitTransaction();
                throw new AssertionError("a fenced producer committed");
            } catch (ProducerFencedException | InvalidProducerEpochException expected) {
                begin(s, successor, "last");
                successor.commitTransaction();
            }
        }
    }

    private static KafkaProducer<String, String> producer(Session s) {
        var producer = s.producer(Map.of("transactional.id", s.topic, "linger.ms", 0));
        producer.initTransactions();
        return producer;
    }

    /** Begins a transaction that has written the value to every partition. */
    private static void begin(Session s, KafkaProducer<String, String> producer, String value) throws Exception {
        producer.beginTransaction();
        for (int partition = 0; partition < PARTITIONS; partition++) {
            producer.send(new ProducerRecord<>(s.topic, partition, null, value)).get();
        }
    }

    private static void expectValues(Session s, String isolation, List<String> want) throws Exception {
        try (var consumer = s.consumer(Map.of("isolation.level", isolation))) {
            for (int partition = 0; partition < PARTITIONS; partition++) {
                consumer.assign(List.of(new TopicPartition(s.topic, partition)));
                Session.expect(isolation + " on partition " + partition,
                        Session.take(consumer, want.size()).stream().map(ConsumerRecord::value).toList(), want);
            }
        }
    }
}
