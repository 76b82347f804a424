// Package cluster tests whole deployments of the built binary: each way of laying out the roles, tiering to a real
// MinIO, the archive read by other programs, and the README's example.
package cluster
