// Package quotas tests, against the built binary, what keeps tenants from each other's disks and
// brokers: storage quotas, isolation pools, and tenants kept as code. Rate quotas are in package clients.
package quotas
