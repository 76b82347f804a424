import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A consumer group that a test moves between clusters, by lines on a loopback socket.
 *
 * <p>After "BOOTSTRAP CLIENT_ID GROUP TOPIC PROTOCOL MEMBERS" it answers "committed VALUE" or "uncommitted VALUE" for
 * each record. The next line makes the members leave, and is answered with "left".
 */
public final class MovingGroup {
    private static volatile boolean leaving;

    private MovingGroup() {}

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        try (var socket = new Socket(InetAddress.getByName("127.0.0.1"), Integer.parseInt(args[0]))) {
            var in = new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8));
            var out = new PrintWriter(socket.getOutputStream(), true, StandardCharsets.UTF_8);
            for (String line = in.readLine(); line != null; line = in.readLine()) {
                String[] words = line.split(" ");
                leaving = false;
                List<Thread> members = new ArrayList<>();
                for (int i = 0; i < Integer.parseInt(words[5]); i++) {
                    members.add(new Thread(() -> consume(words, out)));
                    members.get(i).start();
                }
                in.readLine();
                leaving = true;
                for (Thread member : members) {
                    member.join();
                }
                out.println("left");
            }
        }
    }

    private static void consume(String[] words, PrintWriter out) {
        Map<String, Object> settings = new HashMap<>(Map.of(
                "bootstrap.servers", words[0], "client.id", words[1], "group.id", words[2], "group.protocol", words[4],
                "enable.auto.commit", false, "auto.offset.reset", "earliest", "isolation.level", "read_committed",
                "max.poll.records", 25, "fetch.max.wait.ms", 100, "enable.metrics.push", false));
        settings.put("metric.reporters", "");
        if (words[4].equals("classic")) {
            settings.put("heartbeat.interval.ms", 100);
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(words[3]));
            while (!leaving) {
                var records = consumer.poll(Duration.ofMillis(100));
                if (records.isEmpty()) {
                    continue;
                }
                String outcome = "committed ";
                try {
                    consumer.commitSync();
                } catch (CommitFailedException | RebalanceInProgressException e) {
                    outcome = "uncommitted ";
                }
                for (var record : records) {
                    out.println(outcome + record.value());
                }
            }
        }
    }
}
