// Package clients tests the built binary with unchanged Kafka clients and applications: kcat, confluent-kafka, the Java
// client, sarama, franz-go's own integration tests, Kafka Streams, Kafka Connect, MirrorMaker 2 and Kafka's tools. Each
// works in a tenant's namespace, chosen by its client ID or, where it makes up its own, by a listener.
//
// With COMPAT_SERVER=kafka the same tests run against Apache Kafka, which shows that they ask for Kafka's behavior.
package clients
