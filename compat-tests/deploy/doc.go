// Package deploy tests what deploy/ and `make dist` give to an operator: the alerts and the dashboard under a real
// Prometheus, the systemd unit, the Kubernetes manifests, and the archive.
package deploy
