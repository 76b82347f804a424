/**
 * Drives the Java client through one scenario, and exits with an error if the server surprises it.
 *
 * <p>Usage: Scenarios SCENARIO BOOTSTRAP CLIENT_ID TOPIC
 */
public final class Scenarios {
    private Scenarios() {}

    public static void main(String[] args) throws Exception {
        Session s = new Session(args[1], args[2], args[3]);
        switch (args[0]) {
            case "codecs" -> RecordScenarios.codecs(s);
            case "records" -> RecordScenarios.records(s);
            case "idempotence" -> RecordScenarios.idempotence(s);
            case "times" -> RecordScenarios.times(s);
            case "eager" -> GroupScenarios.eager(s);
            case "cooperative" -> GroupScenarios.cooperative(s);
            case "static" -> GroupScenarios.staticMembers(s);
            case "consumer-protocol" -> GroupScenarios.consumerProtocol(s);
            case "migration" -> GroupScenarios.migration(s);
            case "commits" -> GroupScenarios.commits(s);
            case "transactions" -> TransactionScenarios.all(s);
            case "admin-changes" -> AdminScenarios.changes(s);
            case "admin-topics" -> AdminScenarios.topics(s);
            case "admin-groups" -> AdminScenarios.groups(s);
            default -> throw new IllegalArgumentException("unknown scenario " + args[0]);
        }
        s.admin.close();
    }
}
