// Package scenario has the faults that real drivers have shown. Each is one script that is
// played against the fault driver, alone and behind the broker, and judges what it sees.
package scenario

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/harness"
)

// Scenario is a fault and the policy that cures it.
type Scenario struct {
	Name  string `json:"name"`
	Fault string `json:"fault"`
	// Policy is the built-in, or "instances" where the broker needs none. Settings are its settings as one line of YAML.
	Policy   string `json:"policy"`
	Settings string `json:"settings,omitempty"`

	needs   []need
	driver  harness.DriverSpec
	metrics bool
	play    func(*trial) Outcome
}

// Side is one way to play a scenario.
type Side string

const (
	// Without calls the driver directly.
	Without Side = "without"
	// With calls it through a broker that enforces the scenario's policy.
	With Side = "with"
)

// Verdict sorts an outcome.
type Verdict string

const (
	// Harm means that the fault did the damage that the scenario is about.
	Harm Verdict = "harm"
	// Cure means that every part of the right outcome was seen.
	Cure Verdict = "cure"
	// Failed means that something else happened.
	Failed Verdict = "failed"
	// Skipped means that the machine lacks a privilege or a tool.
	Skipped Verdict = "skipped"
)

// Expected returns the verdict that the side should reach.
func (s Side) Expected() Verdict {
	if s == With {
		return Cure
	}
	return Harm
}

// Outcome is what happened on one side.
type Outcome struct {
	Verdict Verdict `json:"verdict"`
	Text    string  `json:"text"`
	// Logs is the output of the driver and the broker, if the verdict is not the expected one.
	Logs string `json:"logs,omitempty"`
}

func harm(format string, args ...any) Outcome {
	return Outcome{Verdict: Harm, Text: fmt.Sprintf(format, args...)}
}

func cure(format string, args ...any) Outcome {
	return Outcome{Verdict: Cure, Text: fmt.Sprintf(format, args...)}
}

// need returns why this machine cannot play a scenario, or nil.
type need func() error

func loopDevices() error { return canOpen("/dev/loop-control", "loop devices") }

func fuseDevice() error { return canOpen("/dev/fuse", "FUSE") }

func canOpen(path, what string) error {
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("needs %s: %w", what, err)
	}
	return device.Close()
}

func diskFilesystem(fsType string) []need {
	return []need{realRoot, loopDevices, func() error {
		if _, err := exec.LookPath("mkfs." + fsType); err != nil {
			return fmt.Errorf("needs mkfs.%s on PATH", fsType)
		}
		// Opening a context loads the module, and mounts nothing.
		fd, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
		if err != nil {
			return fmt.Errorf("needs %s in the kernel: %w", fsType, err)
		}
		return unix.Close(fd)
	}}
}

func realRoot() error {
	ids, err := os.ReadFile("/proc/self/uid_map")
	if err == nil && strings.Join(strings.Fields(string(ids)), " ") != "0 0 4294967295" {
		return errors.New("needs root: a user namespace cannot mount disks")
	}
	return nil
}
