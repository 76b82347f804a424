// Package quotas tests, against the built binary, what keeps tenants from each other's disks and
// brokers: storage and rate quotas, isolation pools, and tenants kept as code.
package quotas
