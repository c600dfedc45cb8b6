// Package monitoring tests the PodMonitor, the alert rules and the dashboard on a real Prometheus
// that scrapes a real broker. `make test-alerts` runs it.
package monitoring
