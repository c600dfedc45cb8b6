//go:build long

package main

import (
	"bytes"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
	"github.com/csiward/csiward/policies"
)

var suite harnesstest.Suite

func TestMain(m *testing.M) {
	// The command runs its own executable again, with a role or with its own flags.
	if len(os.Args) > 1 && strings.HasPrefix(os.Args[1], "--") {
		main()
		return
	}
	os.Exit(suite.Main(m))
}

func sanityCommand(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var output bytes.Buffer
	err := comparison().Run(t.Context(), append([]string{"--csiward", suite.Csiward(t)}, args...), &output, &output)
	return output.String(), err
}

func TestSameResultsThroughTheBroker(t *testing.T) {
	changesReplies := func(name string) bool { return name == "attachments" || name == "errors" }
	unchanging := strings.Join(slices.DeleteFunc(policies.Names(), changesReplies), ",")
	// csi-sanity leaves out the attach limit unless asked, and one spec is pending in its source.
	want := regexp.MustCompile(`directly: +\d{2,} passed, 0 failed, 2 skipped\n(?s:.*)\n0 of \d+ specs differ`)
	for name, args := range map[string][]string{
		"retry and rollback":              nil,
		"all that leave replies alone":    {"--policies", unchanging},
		"the same with raw block volumes": {"--policies", unchanging, "--block"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if device, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0); err == nil {
				device.Close()
			} else if len(args) == 3 {
				harnesstest.Skip(t, "needs loop devices: "+err.Error())
			}
			output, err := sanityCommand(t, args...)
			if err != nil || !want.MatchString(output) {
				t.Fatalf("got %v and:\n%s", err, output)
			}
			t.Log(output)
		})
	}
}

func TestFindsADifferenceOnAUsersDriver(t *testing.T) {
	rig := suite.Rig(t)
	// The direct run comes first, and uses the cue up.
	instance, err := rig.StartDriver(t.Context(), harness.DriverSpec{Flags: []string{"--cue", "{fault: fail, method: GetCapacity, times: 1}"}})
	if err != nil {
		t.Fatal(err)
	}
	output, err := sanityCommand(t, "--driver", "unix://"+instance.Socket, "--mount-dir", rig.Path("kubelet"))
	if err == nil || !strings.Contains(output, "\n1 of ") || !regexp.MustCompile(`DIFFERS: .*GetCapacity`).MatchString(output) {
		t.Errorf("got %v and:\n%s", err, output)
	}
	if left, err := os.ReadDir(rig.Path("kubelet")); err != nil || len(left) > 0 {
		t.Errorf("left %v in the mount directory (%v)", left, err)
	}
}

func TestRefusesBadInput(t *testing.T) {
	absent := t.TempDir() + "/absent"
	for _, test := range []struct {
		args []string
		want string
	}{
		{[]string{"--driver", "unix://" + absent}, "socket of a running driver"},
		{[]string{"--secrets", absent}, "no such file"},
		{[]string{"--volume-size", "0"}, "must be positive"},
		{[]string{"unix:///csi.sock"}, "with --driver"},
		{[]string{"--policies", "retyr"}, "retyr"},
	} {
		output, err := sanityCommand(t, test.args...)
		if err == nil || !strings.Contains(output+err.Error(), test.want) {
			t.Errorf("%v: got %v and %q, want %q", test.args, err, output, test.want)
		}
	}
}

func TestNothingPassingIsNoProof(t *testing.T) {
	broken := results{"a": {State: "failed"}}
	if err := report(new(bytes.Buffer), nil, broken, broken); err == nil {
		t.Error("two runs in which every spec failed counted as the same result")
	}
}
