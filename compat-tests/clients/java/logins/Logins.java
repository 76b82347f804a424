import java.io.FileReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Logs in with each file of settings, writes a record and reads it back. It prints the file's name and "ok", or
 * "refused" if the server turns the login down. With "stay", it writes until standard input has something to read.
 *
 * <p>Usage: Logins try|stay TOPIC FILE...
 */
public final class Logins {
    private Logins() {}

    public static void main(String[] args) throws Exception {
        for (String file : List.of(args).subList(2, args.length)) {
            Properties settings = new Properties();
            try (var reader = new FileReader(file, StandardCharsets.UTF_8)) {
                settings.load(reader);
            }
            String name = Path.of(file).getFileName().toString();
            try {
                read(settings, write(settings, new ProducerRecord<>(args[1], name), args[0].equals("stay")), name);
                System.out.println(name + " ok");
            } catch (ExecutionException e) {
                if (!(e.getCause() instanceof SaslAuthenticationException)) {
                    throw e;
                }
                System.out.println(name + " refused");
            }
        }
    }

    private static RecordMetadata write(Properties settings, ProducerRecord<String, String> record, boolean stay)
            throws Exception {
        // An idempotent producer can report a refused login in two ways, whichever of its threads meets it first.
        settings.put("enable.idempotence", false);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            while (stay && System.in.available() == 0) {
                producer.send(record).get();
                Thread.sleep(50);
            }
            return producer.send(record).get();
        }
    }

    private static void read(Properties settings, RecordMetadata written, String want) {
        settings.put("fetch.max.wait.ms", 50);
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            var partition = new TopicPartition(written.topic(), written.partition());
            consumer.assign(List.of(partition));
            consumer.seek(partition, written.offset());
            String got = consumer.poll(Duration.ofSeconds(60)).iterator().next().value();
            if (!got.equals(want)) {
                throw new AssertionError("read " + got + ", want " + want);
            }
        }
    }
}
