// Package clients tests the built binary with unchanged Kafka clients: kcat, confluent-kafka, the Java client, and
// franz-go's own integration tests. Each client works in a tenant's namespace, chosen by its client ID.
//
// With COMPAT_SERVER=kafka the same tests run against Apache Kafka, which shows that they ask for Kafka's behavior.
package clients
