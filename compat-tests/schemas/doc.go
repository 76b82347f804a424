// Package schemas tests the schema registry with real clients: Confluent's serializers for Python
// and franz-go's pkg/sr. It follows their schemas into the archive, Parquet and a new cluster.
package schemas
