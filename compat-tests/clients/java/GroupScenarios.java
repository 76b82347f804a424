import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/** Members of groups share partitions and go on from each other's commits. */
final class GroupScenarios {
    private static final int PARTITIONS = 4;
    private static final int RECORDS = 40;

    private record Pair(Member first, Member second) {}

    private GroupScenarios() {}

    static void eager(Session s) throws Exception {
        Map<String, Object> settings = Map.of("partition.assignment.strategy", RangeAssignor.class.getName());
        Pair pair = share(s, settings, settings);
        Session.expect("partitions revoked", pair.first.revoked, Set.of(0, 1, 2, 3));
        takeOver(s, pair);
    }

    static void cooperative(Session s) throws Exception {
        Map<String, Object> settings =
                Map.of("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
        Pair pair = share(s, settings, settings);
        Session.expect("partitions revoked", pair.first.revoked, pair.second.owned());
        takeOver(s, pair);
    }

    static void staticMembers(Session s) throws Exception {
        Map<String, Object> second = Map.of("group.instance.id", "second", "session.timeout.ms", 45_000);
        Pair pair = share(s, Map.of("group.instance.id", "first"), second);
        Set<Integer> owned = pair.second.owned();
        pair.first.revoked.clear();
        pair.second.consumer.close();
        Member restarted = new Member(s, second);
        List<Member> members = List.of(pair.first, restarted);
        Member.pollUntil("the member to return", members, () -> !restarted.owned().isEmpty());
        Session.expect("partitions after a restart", restarted.owned(), owned);
        deliver(s, members, RECORDS);
        Session.expect("partitions revoked from the other member", pair.first.revoked, Set.of());
        members.forEach(m -> m.consumer.close());
    }

    /** A KIP-848 group moves only what it must, and a static member's restart moves nothing. */
    static void consumerProtocol(Session s) throws Exception {
        Map<String, Object> second = Map.of("group.protocol", "consumer", "group.instance.id", "second");
        Pair pair = share(s, Map.of("group.protocol", "consumer"), second);
        Set<Integer> owned = pair.second.owned();
        pair.second.consumer.close();
        Member restarted = new Member(s, second);
        List<Member> members = List.of(pair.first, restarted);
        Member.pollUntil("the member to return", members, () -> !restarted.owned().isEmpty());
        Session.expect("partitions after a restart", restarted.owned(), owned);
        deliver(s, members, RECORDS);
        Session.expect("partitions revoked", pair.first.revoked, owned);
        members.forEach(m -> m.consumer.close());
    }

    /** A classic member keeps consuming while its group takes the protocol of KIP-848, and gives it up again. */
    static void migration(Session s) throws Exception {
        Pair pair = share(s, Map.of("partition.assignment.strategy", CooperativeStickyAssignor.class.getName()),
                Map.of("group.protocol", "consumer"));
        Session.expect("partitions revoked", pair.first.revoked, pair.second.owned());
        takeOver(s, pair);
    }

    static void commits(Session s) throws Exception {
        s.create(s.topic, 2, Map.of());
        s.produce(s.numbered(0, 10, 1), Map.of());
        var used = new TopicPartition(s.topic, 0);
        var unused = new TopicPartition(s.topic, 1);
        var commit = new OffsetAndMetadata(7, "a note");
        try (var consumer = s.consumer(Map.of())) {
            consumer.commitSync(Map.of(used, commit));
        }
        try (var consumer = s.consumer(Map.of())) {
            var committed = consumer.committed(Set.of(used, unused));
            Session.expect("the commit", committed.get(used), commit);
            Session.expect("no commit", committed.get(unused), null);
            consumer.subscribe(List.of(s.topic));
            Session.expect("offsets after the commit",
                    Session.take(consumer, 3).stream().map(ConsumerRecord::offset).toList(), List.of(7L, 8L, 9L));
        }
    }

    /** Has a second member join the first, and checks that they split the partitions and the records. */
    private static Pair share(Session s, Map<String, Object> firstSettings, Map<String, Object> secondSettings)
            throws Exception {
        s.create(s.topic, PARTITIONS, Map.of());
        Member first = new Member(s, firstSettings);
        Member.pollUntil("the first assignment", List.of(first), () -> first.owned().size() == PARTITIONS);
        Member second = new Member(s, secondSettings);
        List<Member> both = List.of(first, second);
        Member.pollUntil("an even split", both, () -> both.stream().allMatch(m -> m.owned().size() == PARTITIONS / 2));
        Session.expect("a partition is owned twice", first.owned().stream().anyMatch(second.owned()::contains), false);
        deliver(s, both, 0);
        return new Pair(first, second);
    }

    private static void takeOver(Session s, Pair pair) throws Exception {
        pair.second.consumer.close();
        Member.pollUntil("the partitions to return", List.of(pair.first), () -> pair.first.owned().size() == PARTITIONS);
        deliver(s, List.of(pair.first), RECORDS);
        pair.first.consumer.close();
    }

    /** Checks that each member gets the new records of its partitions, and none that the group has committed. */
    private static void deliver(Session s, List<Member> members, int first) throws Exception {
        var sent = s.numbered(first, RECORDS, PARTITIONS);
        s.produce(sent, Map.of());
        Member.pollUntil("the records", members, () -> members.stream().mapToInt(m -> m.values.size()).sum() >= RECORDS);
        for (Member member : members) {
            List<String> want = new ArrayList<>(sent.stream()
                    .filter(r -> member.owned().contains(r.partition()))
                    .map(ProducerRecord::value)
                    .toList());
            want.sort(null);
            member.values.sort(null);
            Session.expect("a member's records", member.values, want);
            member.values.clear();
        }
    }
}
