// Package nomad tests the job in deploy/nomad on a real Nomad agent. `make test-nomad` runs it.
package nomad
