import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Writes to "out" while it reads "in", both as fast as it may, and prints the nanoseconds until each record as JSON.
 * The arguments are BOOTSTRAP CLIENT_ID RECORDS PARTITIONS VALUE_BYTES.
 */
public final class Rates {
    private static final long BEGAN = System.nanoTime();

    public static void main(String[] args) throws Exception {
        int records = Integer.parseInt(args[2]);
        var consumed = CompletableFuture.supplyAsync(() -> consume(args[0], args[1], records));
        List<Long> produced = Collections.synchronizedList(new ArrayList<>());
        Map<String, Object> config = Map.of("bootstrap.servers", args[0], "client.id", args[1]);
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            List<Future<?>> sends = new ArrayList<>();
            byte[] value = new byte[Integer.parseInt(args[4])];
            for (int i = 0; i < records; i++) {
                var record = new ProducerRecord<byte[], byte[]>("out", i % Integer.parseInt(args[3]), null, value);
                sends.add(producer.send(record, (metadata, failure) -> produced.add(System.nanoTime() - BEGAN)));
            }
            for (var send : sends) {
                send.get();
            }
        }
        System.out.println("{\"produced\": " + produced + ", \"consumed\": " + consumed.get() + "}");
    }

    private static List<Long> consume(String bootstrap, String clientId, int records) {
        List<Long> times = new ArrayList<>();
        Map<String, Object> config = Map.of(
                "bootstrap.servers", bootstrap, "client.id", clientId, "group.id", "readers", "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of("in"));
            while (times.size() < records) {
                int arrived = consumer.poll(Duration.ofSeconds(1)).count();
                times.addAll(Collections.nCopies(arrived, System.nanoTime() - BEGAN));
            }
        }
        return times;
    }
}
