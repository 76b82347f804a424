// Package cluster tests whole deployments of the built binary: each way of laying out the roles, tiering to a real
// MinIO, the archive under Kafka's own tool, losing the first node, the compose file and `terrace bench`.
package cluster
