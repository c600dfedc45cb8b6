package call_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/call"
	"github.com/csiward/csiward/conformance/internal/driver"
)

// startDriver does not wait for the socket, since a call must do that itself.
func startDriver(t *testing.T) (socket string) {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "call") //nolint:usetesting // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	socket = filepath.Join(dir, "csi.sock")
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		ended <- driver.Main(ctx, []string{"--endpoint", socket, "--backend", t.TempDir()}, io.Discard)
	}()
	t.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
		os.RemoveAll(dir)
	})
	return socket
}

func TestRepliesArePrinted(t *testing.T) {
	socket := startDriver(t)
	const capabilities = "volume_capabilities: [{mount: {}, access_mode: {mode: SINGLE_NODE_WRITER}}]"
	for _, c := range []struct{ method, request, want string }{
		{"Probe", "", "ready: true\nOK\n"},
		{"CreateVolume", "{name: 7, parameters: {copies: 3}, secrets: null, " + capabilities + "}", "  volume_id: vol-7\n  volume_context:\n    copies: \"3\"\n"},
		{"CreateSnapshot", `{"name": "a", "sourceVolumeId": "vol-7"}`, "  snapshot_id: snap-a\n"},
		{"GetMetadataAllocated", "snapshot_id: snap-a", "OK\n"},
		{"DeleteSnapshot", "{snapshot_id: snap-a}", "OK\n"},
		{"--help", "", "\n  Identity: GetPluginInfo, "},
	} {
		var output strings.Builder
		err := call.Main(t.Context(), []string{"--endpoint", "unix://" + socket, c.method, c.request}, &output)
		if err != nil || !strings.Contains(output.String(), c.want) {
			t.Errorf("%s %s: got %v and:\n%s\nwant:\n%s", c.method, c.request, err, &output, c.want)
		}
	}
}

func TestErrorsNameTheCauseAndTheFix(t *testing.T) {
	socket := startDriver(t)
	create := func(request string) []string { return []string{"CreateVolume", request} }
	for want, args := range map[string][]string{
		"CreateVolume failed with InvalidArgument: ":               create("{}"),
		"no method \"Create\"; use one of these:\n  Identity: Get": {"Create"},
		`CreateVolumeRequest has no field "nme"; its fields are n`: create("{nme: a}"),
		`no field "size"; its fields are required_bytes, limit_by`: create("{capacity_range: {size: 1}}"),
		`ProbeRequest has no field "a"; its fields are none`:       {"Probe", "{a: b}"},
		`mode cannot be "RWO"; use one of UNKNOWN, SINGLE_NODE_WR`: create("{volume_capabilities: [{access_mode: {mode: RWO}}]}"),
		"volume_capabilities is a list: put its value in [ ]":      create("{volume_capabilities: {mount: {}}}"),
		"parameters is a map: write it as {key: value":             create("{parameters: fast}"),
		"write CreateVolumeRequest as {field: value":               create("data"),
		"valid CreateVolumeRequest: invalid value for int64 field": create("{capacity_range: {required_bytes: 1Gi}}"),
		"neither YAML nor JSON":                                    create("{name: a"),
		`mapping key "name" already defined`:                       create("{name: a, name: b}"),
		"the request in single quotes":                             {"CreateVolume", "{name:", "a}"},
		"give --endpoint and then a method":                        {},
		"-fast: see faultdriver call --help":                       {"--fast"},
		"nothing answers at " + socket + "2: check --endpoint":     {"--endpoint", socket + "2", "--timeout", "10ms", "Probe"},
	} {
		var output strings.Builder
		err := call.Main(t.Context(), append([]string{"--endpoint", socket}, args...), &output)
		if err == nil || !strings.Contains(err.Error(), want) || output.Len() > 0 {
			t.Errorf("%q: got %v and %q, want an error with %q", args, err, &output, want)
		}
	}
}
