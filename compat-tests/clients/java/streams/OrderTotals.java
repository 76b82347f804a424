import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Joins "orders" (order, customer) with "payments" (order, amount), and writes each customer's running total for each
 * minute to "totals" ("customer minute", total). It exits with status 0 on SIGTERM, and 1 if Streams gives up.
 *
 * <p>Usage: OrderTotals BOOTSTRAP CLIENT_ID STATE_DIR
 */
public final class OrderTotals {
    private static final Duration WINDOW = Duration.ofMinutes(1);
    private static final Duration GRACE = Duration.ofHours(1);

    private OrderTotals() {}

    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("client.id", args[1]);
        settings.put("state.dir", args[2]);
        settings.put("application.id", "order-totals");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("statestore.cache.max.bytes", 0); // Every update is written, so that each can be checked.
        settings.put("group.instance.id", "only"); // A restart need not wait for the session to time out.
        settings.put("transaction.timeout.ms", 60_000);

        KafkaStreams streams = new KafkaStreams(topology(), settings);
        streams.setStateListener((state, previous) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            streams.close();
            Runtime.getRuntime().halt(0);
        }));
        streams.start();
    }

    private static Topology topology() {
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, String> orders = builder.stream("orders");
        KStream<String, String> payments = builder.stream("payments");
        orders.join(payments, KeyValue::pair, JoinWindows.ofTimeDifferenceAndGrace(WINDOW, GRACE))
                .map((order, customerAndAmount) -> customerAndAmount)
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeAndGrace(WINDOW, GRACE))
                .reduce((total, amount) -> Long.toString(Long.parseLong(total) + Long.parseLong(amount)))
                .toStream((key, total) -> key.key() + " " + key.window().start() / WINDOW.toMillis())
                .to("totals");
        return builder.build();
    }
}
