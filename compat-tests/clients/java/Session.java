import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Makes one scenario's clients, and checks what they see. Only API that 2.8 and 4.4 both have is used. */
final class Session {
    static final Duration PATIENCE = Duration.ofSeconds(60);
    static final Duration POLL = Duration.ofMillis(20);

    final String bootstrap;
    final String clientId;
    final String topic;
    final String group;
    final Admin admin;

    Session(String bootstrap, String clientId, String topic) {
        this.bootstrap = bootstrap;
        this.clientId = clientId;
        this.topic = topic;
        this.group = topic + "-group";
        this.admin = Admin.create(settings(Map.of(), Map.of()));
    }

    static void expect(String what, Object got, Object want) {
        if (!Objects.equals(got, want)) {
            throw new AssertionError(String.format("%s: got %.500s, want %.500s", what, got, want));
        }
    }

    static void expectError(String what, Future<?> future, Class<?> want) throws InterruptedException {
        try {
            throw new AssertionError(what + ": got " + future.get() + ", want " + want);
        } catch (ExecutionException e) {
            expect(what, e.getCause().getClass(), want);
        }
    }

    static void waitUntil(String what, Callable<Boolean> done) throws Exception {
        Instant deadline = Instant.now().plus(PATIENCE);
        while (!done.call()) {
            if (Instant.now().isAfter(deadline)) {
                throw new AssertionError("gave up waiting for " + what);
            }
            Thread.sleep(POLL.toMillis());
        }
    }

    static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    Map<String, Object> settings(Map<String, Object> defaults, Map<String, Object> overrides) {
        Map<String, Object> all = new HashMap<>(defaults);
        all.put("bootstrap.servers", bootstrap);
        all.put("client.id", clientId);
        all.putAll(overrides);
        return all;
    }

    void create(String name, int partitions, Map<String, String> configs) throws Exception {
        admin.createTopics(List.of(new NewTopic(name, partitions, (short) -1).configs(configs))).all().get();
        waitUntil(name + " to be listed", () -> admin.listTopics().names().get().contains(name));
    }

    /** Returns records whose values count up from first, dealt out to the partitions in turn. */
    List<ProducerRecord<String, String>> numbered(int first, int count, int partitions) {
        List<ProducerRecord<String, String>> records = new ArrayList<>();
        for (int i = first; i < first + count; i++) {
            records.add(new ProducerRecord<>(topic, i % partitions, null, Integer.toString(i)));
        }
        return records;
    }

    /** Sends the records with an idempotent producer, and returns the offsets that were acknowledged. */
    List<Long> produce(List<ProducerRecord<String, String>> records, Map<String, Object> overrides) throws Exception {
        try (var producer = producer(overrides)) {
            List<Future<RecordMetadata>> sends = records.stream().map(producer::send).toList();
            producer.flush();
            List<Long> offsets = new ArrayList<>();
            for (Future<RecordMetadata> send : sends) {
                offsets.add(send.get().offset());
            }
            return offsets;
        }
    }

    KafkaProducer<String, String> producer(Map<String, Object> overrides) {
        Map<String, Object> defaults = Map.of("enable.idempotence", true, "acks", "all", "linger.ms", 100);
        return new KafkaProducer<>(settings(defaults, overrides), new StringSerializer(), new StringSerializer());
    }

    KafkaConsumer<String, String> consumer(Map<String, Object> overrides) {
        Map<String, Object> defaults = new HashMap<>(Map.of(
                "group.id", group,
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "fetch.max.wait.ms", 100));
        if (!overrides.containsKey("group.protocol")) { // Under KIP-848 the server sets the interval.
            defaults.put("heartbeat.interval.ms", 200);
        }
        return new KafkaConsumer<>(settings(defaults, overrides), new StringDeserializer(), new StringDeserializer());
    }

    static List<ConsumerRecord<String, String>> take(KafkaConsumer<String, String> consumer, int count)
            throws Exception {
        List<ConsumerRecord<String, String>> records = new ArrayList<>();
        waitUntil(count + " records", () -> {
            consumer.poll(POLL).forEach(records::add);
            return records.size() >= count;
        });
        return records;
    }
}
