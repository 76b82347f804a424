import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;

/** A group member that keeps what it was given and what it had to give up. */
final class Member {
    final List<String> values = new ArrayList<>();
    final Set<Integer> revoked = new TreeSet<>();
    final KafkaConsumer<String, String> consumer;

    Member(Session s, Map<String, Object> settings) {
        consumer = s.consumer(settings);
        consumer.subscribe(List.of(s.topic), new ConsumerRebalanceListener() {
            @Override
            public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                partitions.forEach(p -> revoked.add(p.partition()));
            }

            @Override
            public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}
        });
    }

    static void pollUntil(String what, List<Member> members, Callable<Boolean> done) throws Exception {
        Session.waitUntil(what, () -> {
            members.forEach(Member::poll);
            return done.call();
        });
    }

    Set<Integer> owned() {
        return consumer.assignment().stream().map(TopicPartition::partition).collect(Collectors.toSet());
    }

    private void poll() {
        var records = consumer.poll(Session.POLL);
        if (!records.isEmpty()) {
            records.forEach(r -> values.add(r.value()));
            consumer.commitSync();
        }
    }
}
