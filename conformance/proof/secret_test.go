//go:build long

package proof

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// Every volume of a load carries the marker in three places, each time in another value.
const (
	marker       = "Zq7markerXw4"
	secretValue  = "s-" + marker + "-1"
	tokenValue   = "t-" + marker + "-2"
	passwordFlag = "password=f-" + marker + "-3"
	tokens       = `{"vault":{"token":"` + tokenValue + `"}}`
)

func marked(volume caller.Volume) caller.Volume {
	volume.Secrets, volume.MountFlags = map[string]string{"key": secretValue}, []string{passwordFlag}
	return volume
}

// echo is the error of a driver that quotes what the request holds, or what it was once mounted with.
func echo(method string) string {
	switch method {
	case publish:
		return fmt.Sprintf("on cue: login %s with %s failed for -o %s", secretValue, tokenValue, passwordFlag)
	case stage, create, attach:
		return fmt.Sprintf("on cue: login %s failed for -o %s", secretValue, passwordFlag)
	case detach, remove:
		return fmt.Sprintf("on cue: login %s failed", secretValue)
	default:
		return "on cue: the mount with -o " + passwordFlag + " is busy"
	}
}

// hasMarker finds the marker as text, in hex, and in base64 at any offset.
func hasMarker(data []byte) bool {
	forms := []string{marker, hex.EncodeToString([]byte(marker))}
	for skip := range 3 {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(marker[skip:skip+9])))
	}
	return slices.ContainsFunc(forms, func(form string) bool { return bytes.Contains(data, []byte(form)) })
}

// markedFiles returns the files below dir that hold the marker.
func (n *node) markedFiles(dir string) (found []string) {
	n.t.Helper()
	n.must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && entry.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		if hasMarker(data) {
			found = append(found, "the marker is in "+path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // renamed by the running broker
		}
		return err
	}))
	return found
}

// leaks searches all that the brokers have written, and all that the running one reports of itself and of these volumes.
func (n *node) leaks(volumeIDs ...string) []string {
	n.t.Helper()
	if !slices.ContainsFunc(n.history.failures(), func(e exchange) bool { return strings.Contains(e.Message, "on cue") }) {
		n.t.Error("no error of the driver echoed the marker")
	}
	commands := [][]string{{"status"}, {"doctor"}}
	for _, id := range volumeIDs {
		commands = append(commands, []string{"explain", id})
	}
	reports := map[string][]byte{"the metrics": []byte(n.metrics())}
	for _, command := range commands {
		for _, format := range []string{"text", "json"} {
			args := slices.Concat(command, []string{"-o", format})
			output, err := n.broker.Command(n.ctx, args...)
			if command[0] != "doctor" || len(output) == 0 { // it exits 1 for its findings
				n.must(err)
			}
			reports[strings.Join(args, " ")] = output
		}
	}
	found := append(n.markedFiles(n.StateDir()), n.markedFiles(n.Path("logs"))...)
	for name, report := range reports {
		if hasMarker(report) {
			found = append(found, "the marker is in "+name)
		}
	}
	return found
}

// verbose logs every call and attempt, and serves metrics.
func verbose(policies ...string) harness.BrokerSpec {
	return harness.BrokerSpec{Policies: policies, Flags: []string{"-v", "5"}, Metrics: true}
}

// The broker has no reason to hide a volume's ID or a policy's name, so a marker there must be found everywhere.
func TestTheSearchFindsAMarkerThatIsNoSecret(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(harness.DriverSpec{Flags: []string{"--cue", "{fault: fail, method: NodePublishVolume, times: 1}"}})
	n.startBroker(verbose("{use: rollback, name: " + marker + "}"))
	n.connect()
	pod := inlinePod(marker)
	if n.kubelet.Mount(n.ctx, pod) == nil {
		t.Fatal("the cued publish succeeded")
	}
	n.must(n.kubelet.Mount(n.ctx, pod))
	found := strings.Join(n.leaks(marker), "\n")
	for _, place := range []string{"logs/broker-", "journal.db", "the metrics", "status -o text", "status -o json", marker + " -o text", marker + " -o json"} {
		if !strings.Contains(found, place) {
			t.Errorf("nothing was found in %s, only:\n%s", place, found)
		}
	}
	for _, text := range []string{secretValue, "x" + secretValue, "xx" + secretValue} {
		if !hasMarker(base64.StdEncoding.AppendEncode(nil, []byte(text))) || !hasMarker(hex.AppendEncode(nil, []byte(text))) {
			t.Errorf("%q is not found once encoded", text)
		}
	}
}
