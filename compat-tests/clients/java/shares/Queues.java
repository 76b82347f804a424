import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;

/**
 * Runs a set of scenarios side by side, each on a topic and a group of its own, and exits with an error if the server
 * surprises any. Kafka passes the set "shares"; the set "extras" is for what only Terrace has.
 *
 * <p>Usage: Queues SET BOOTSTRAP CLIENT_ID TOPIC
 */
public final class Queues {
    private interface Scenario {
        void run(Queue queue) throws Exception;
    }

    private static final Map<String, Map<String, Scenario>> SETS = Map.of(
            "shares", Map.of(
                    "implicit", ShareScenarios::implicit,
                    "crowd", ShareScenarios::crowd,
                    "dead-letters", ShareScenarios::deadLetters,
                    "renew", ShareScenarios::renew),
            "extras", Map.of(
                    "delay", ExtraScenarios::delay,
                    "long-delay", ExtraScenarios::longDelay,
                    "key-order", ExtraScenarios::keyOrder,
                    "exclusive-classic", queue -> ExtraScenarios.exclusive(queue, "classic"),
                    "exclusive-consumer", queue -> ExtraScenarios.exclusive(queue, "consumer")));

    private Queues() {}

    public static void main(String[] args) throws InterruptedException {
        Map<String, Throwable> failures = new ConcurrentSkipListMap<>();
        List<Thread> threads = new ArrayList<>();
        SETS.get(args[0]).forEach((name, scenario) -> threads.add(new Thread(() -> {
            try {
                scenario.run(new Queue(new Session(args[1], args[2], args[3] + "-" + name)));
            } catch (Exception | AssertionError e) {
                failures.put(name, e);
            }
        })));
        threads.forEach(Thread::start);
        for (Thread thread : threads) {
            thread.join();
        }
        failures.forEach((name, failure) -> new AssertionError(name + " failed", failure).printStackTrace());
        System.exit(failures.isEmpty() ? 0 : 1);
    }
}
