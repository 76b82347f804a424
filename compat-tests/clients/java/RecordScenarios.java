import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.LongStream;
import org.apache.kafka.clients.consumer.OffsetAndTimestamp;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/** Records go in and come out the same. */
final class RecordScenarios {
    private static final long NOW_MS = System.currentTimeMillis();

    private RecordScenarios() {}

    static void codecs(Session s) throws Exception {
        for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            String topic = s.topic + "-" + codec;
            s.create(topic, 1, Map.of());
            List<ProducerRecord<String, String>> sent = new ArrayList<>();
            for (int i = 0; i < 200; i++) {
                sent.add(new ProducerRecord<>(topic, 0, NOW_MS + i, "" + i, "compressible ".repeat(50) + i));
            }
            Session.expect(codec + " offsets", s.produce(sent, Map.of("compression.type", codec)), upTo(sent.size()));
            expectRecords(s, topic, 0, sent);
        }
    }

    static void records(Session s) throws Exception {
        s.create(s.topic, 1, Map.of());
        var withHeaders = new ProducerRecord<String, String>(s.topic, 0, NOW_MS, null, "headers");
        withHeaders.headers()
                .add("twice", Session.bytes("1"))
                .add("twice", Session.bytes("2"))
                .add("null", null)
                .add("empty", new byte[0])
                .add("\u00e9", new byte[] {0, -1});
        List<ProducerRecord<String, String>> sent = List.of(
                new ProducerRecord<>(s.topic, 0, NOW_MS, null, "no key"),
                new ProducerRecord<>(s.topic, 0, NOW_MS, "no value", (String) null),
                new ProducerRecord<>(s.topic, 0, NOW_MS, null, (String) null),
                new ProducerRecord<>(s.topic, 0, NOW_MS, "", ""),
                withHeaders);
        s.produce(sent, Map.of());
        expectRecords(s, s.topic, 0, sent);
    }

    /** The caller loses some of the replies, and then looks for duplicates. */
    static void idempotence(Session s) throws Exception {
        s.create(s.topic, 1, Map.of());
        List<Long> offsets = s.produce(s.numbered(0, 1000, 1), Map.of("batch.size", 200, "linger.ms", 0));
        Session.expect("offsets, those of retried batches included", offsets, upTo(1000));
    }

    static void times(Session s) throws Exception {
        s.create(s.topic, 1, Map.of());
        List<ProducerRecord<String, String>> sent = LongStream.of(10, 20, 50, 30, 60, 70)
                .mapToObj(delta -> new ProducerRecord<String, String>(s.topic, 0, NOW_MS + delta, null, "x"))
                .toList();
        s.produce(sent.subList(0, 4), Map.of("compression.type", "snappy"));
        s.produce(sent.subList(4, 6), Map.of());
        var partition = new TopicPartition(s.topic, 0);
        try (var consumer = s.consumer(Map.of())) {
            for (var seek : Map.of(0, 0, 20, 1, 21, 2, 30, 2, 51, 4, 70, 5).entrySet()) {
                OffsetAndTimestamp found =
                        consumer.offsetsForTimes(Map.of(partition, NOW_MS + seek.getKey())).get(partition);
                Session.expect("the offset and time at +" + seek.getKey() + " ms",
                        List.of(found.offset(), found.timestamp()),
                        List.of((long) seek.getValue(), sent.get(seek.getValue()).timestamp()));
            }
            Session.expect("past the end", consumer.offsetsForTimes(Map.of(partition, NOW_MS + 71)).get(partition), null);
            Session.expect("the start", consumer.beginningOffsets(List.of(partition)), Map.of(partition, 0L));
            Session.expect("the end", consumer.endOffsets(List.of(partition)), Map.of(partition, 6L));
        }
        expectRecords(s, s.topic, 2, sent.subList(2, 6));
    }

    private static List<Long> upTo(int count) {
        return LongStream.range(0, count).boxed().toList();
    }

    private static void expectRecords(Session s, String topic, long offset, List<ProducerRecord<String, String>> want)
            throws Exception {
        try (var consumer = s.consumer(Map.of())) {
            var partition = new TopicPartition(topic, 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, offset);
            Session.expect("the records of " + topic,
                    Session.take(consumer, want.size()).stream()
                            .map(r -> Arrays.<Object>asList(r.key(), r.value(), r.timestamp(), r.headers()))
                            .toList(),
                    want.stream()
                            .map(r -> Arrays.<Object>asList(r.key(), r.value(), r.timestamp(), r.headers()))
                            .toList());
        }
    }
}
