// Package differential sends the same requests to one Apache Kafka node and to a tenant's namespace of Terrace, and
// compares the replies field by field. It fails on a difference that docs/compatibility.md does not allow, on an
// allowance that nothing needs, and on an advertised API version that no case sends.
//
// Scripts are written in Kafka's terms: they get Kafka's replies, and the IDs in their requests are translated for
// Terrace. The order of an array is not compared, except among elements of one name.
package differential
