// Package deploy tests what deploy/ gives to an operator: the alerts and the dashboard under a real Prometheus, the
// systemd unit, and the Kubernetes manifests.
package deploy
