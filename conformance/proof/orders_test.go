//go:build long

package proof

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

const (
	keepAll    = "{name: keep, rules: [{methods: [DeleteVolume], reject: {code: FailedPrecondition, message: it is protected}}]}"
	createNone = "{name: full, rules: [{methods: [CreateVolume], reject: {code: InvalidArgument, message: no room}}]}"
	// awayModule is in a registry on a port where nothing listens.
	awayModule = "wasm: 'oci://127.0.0.1:1/quota@sha256:0000000000000000000000000000000000000000000000000000000000000000'"
)

// withVolume returns a node whose driver has a volume, made before there was a broker.
func withVolume(t *testing.T) (*node, caller.Volume) {
	t.Helper()
	n := newNode(t)
	n.startDriver(harness.DriverSpec{})
	n.connect()
	return n, n.volume("data", caller.Volume{})
}

// serve starts a broker in place of any that runs, and waits until its start is in the log.
func (n *node) serve(spec harness.BrokerSpec) {
	n.t.Helper()
	if n.broker != nil {
		n.must(n.broker.Stop(n.ctx))
	}
	n.startBroker(spec)
	n.wait("the config to be in force", func() bool { return strings.Contains(n.broker.Output(), "config in force") })
	n.connect()
}

func (n *node) expectCode(what string, err error, want codes.Code, words string) {
	n.t.Helper()
	if status.Code(err) != want || !strings.Contains(status.Convert(err).Message(), words) {
		n.t.Errorf("%s got %v, want %s with %q", what, err, want, words)
	}
}

// expectDelete asks for the volume's delete, and checks the storage too.
func (n *node) expectDelete(volume caller.Volume, want codes.Code, words string) {
	n.t.Helper()
	_, err := csi.NewControllerClient(n.conn).DeleteVolume(n.ctx, &csi.DeleteVolumeRequest{VolumeId: volume.ID})
	n.expectCode("the delete", err, want, words)
	state, err := n.Backend.Read()
	n.must(err)
	if exists := state.Volumes[volume.ID] != nil; exists == (want == codes.OK) {
		n.t.Fatalf("after a delete that should get %s, the volume exists: %t", want, exists)
	}
}

func (n *node) expectCreate(want codes.Code, words string) {
	n.t.Helper()
	_, err := caller.NewProvisioner(n.conn).Create(n.ctx, "new", caller.Volume{})
	n.expectCode("the create", err, want, words)
}

// expectUsable takes the volume to a pod and back.
func (n *node) expectUsable(volume caller.Volume) {
	n.t.Helper()
	pod := caller.Pod{Name: "web", Volume: volume}
	n.must(attachTo(n.ctx, n.conn, volume))
	n.must(n.kubelet.Mount(n.ctx, pod))
	n.must(n.kubelet.Delete(n.ctx, pod))
	n.must(detachFrom(n.ctx, n.conn, volume))
}

func (n *node) expectWords(text string, words ...string) {
	n.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			n.t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func TestABadConfigWithNoneSavedStopsOnlyWhatCannotBeTakenBack(t *testing.T) {
	t.Parallel()
	n, volume := withVolume(t)
	spec := harness.BrokerSpec{
		Policies: []string{keepAll, "{use: retyr}"}, Flags: []string{"--endpoint", n.Front(), "--csi-address", n.driver.Socket},
	}
	n.serve(spec)
	n.expectUsable(volume)
	n.expectDelete(volume, codes.Unavailable, "the config file is bad")
	n.expectCreate(codes.Unavailable, "the config file is bad")
	_, err := csi.NewControllerClient(n.conn).ControllerExpandVolume(n.ctx,
		&csi.ControllerExpandVolumeRequest{VolumeId: volume.ID, CapacityRange: &csi.CapacityRange{RequiredBytes: 1 << 30}})
	n.expectCode("the expansion", err, codes.Unavailable, "the config file is bad")
	if _, err := n.broker.Command(n.ctx, "health", "--ready"); err == nil || !strings.Contains(err.Error(), "the config file is bad") {
		t.Errorf("the readiness probe gives %v", err)
	}
	n.command("bypass", "on")
	n.expectDelete(volume, codes.Unavailable, "the config file is bad")
	n.expectCreate(codes.OK, "")
	n.command("bypass", "off")

	spec.Instances, spec.Policies = []string{n.driver.Socket}, []string{keepAll}
	n.must(n.broker.Configure(spec))
	n.wait("the broker to be ready", func() bool {
		_, err := n.broker.Command(n.ctx, "health", "--ready")
		return err == nil && strings.Contains(n.command("status"), "keep")
	})
	n.expectDelete(volume, codes.FailedPrecondition, "it is protected")

	spec.Policies, spec.StateDir = []string{"{use: retyr}"}, n.Path("new-state")
	n.serve(spec)
	n.command("bypass", "on", "--policy", "bad-config", "--volume", volume.ID)
	n.expectDelete(volume, codes.OK, "")
}

func TestARefusedDeleteIsNoFaultAndOutlastsABypassThatDoesNotNameItsPolicy(t *testing.T) {
	t.Parallel()
	n, volume := withVolume(t)
	spec := harness.BrokerSpec{Policies: []string{"{profile: auto}", keepAll, createNone}, Metrics: true}
	n.serve(spec)
	for range 3 {
		n.expectDelete(volume, codes.FailedPrecondition, "it is protected")
	}
	n.expectWords(n.command("doctor"), "Nothing is wrong")
	n.expectWords(n.command("status"), "refused 3 calls")
	n.expectWords(n.metrics(), `method_name="/csi.v1.Controller/DeleteVolume",policy="keep"} 3`)
	if metrics := n.metrics(); !hasLine(metrics, "csiward_failing_volumes{", "} 0") || strings.Contains(n.broker.Output(), "call failed") {
		t.Error("a refusal counts as a failure")
	}

	for _, scope := range [][]string{nil, {"--volume", volume.ID}} {
		n.expectWords(n.command(append([]string{"bypass", "on"}, scope...)...), "policy keep may still refuse deletes")
		n.expectDelete(volume, codes.FailedPrecondition, "it is protected")
	}
	n.expectWords(n.command("status"), "may still refuse deletes")
	n.expectCreate(codes.OK, "")
	n.command("bypass", "off")

	n.must(os.WriteFile(filepath.Join(n.broker.StateDir, "bypass.json"), []byte("{"), 0o600))
	n.serve(spec)
	n.expectWords(n.command("status"), "Bypassed: every policy")
	n.expectDelete(volume, codes.FailedPrecondition, "it is protected")
	n.expectCreate(codes.InvalidArgument, "no room")
	n.command("bypass", "on")
	n.expectCreate(codes.OK, "")
	n.command("bypass", "off")

	spec.Bypass = true
	n.serve(spec)
	n.expectCreate(codes.OK, "")
	n.command("bypass", "on", "--policy", "keep", "--volume", "another")
	n.expectDelete(volume, codes.FailedPrecondition, "it is protected")
	n.command("bypass", "on", "--policy", "keep", "--volume", volume.ID)
	n.expectDelete(volume, codes.OK, "")
}

func TestADeleteWaitsForAPVThatCannotBeRead(t *testing.T) {
	t.Parallel()
	n, volume := withVolume(t)
	const byLabel = `name: keep, rules: [{methods: [DeleteVolume], when: '"keep" in facts.persistent_volume.labels', reject: {code: FailedPrecondition}}]`
	spec := harness.BrokerSpec{Policies: []string{"{" + byLabel + "}"}, Wrapper: []string{"env", "-u", "KUBECONFIG", "-u", "KUBERNETES_SERVICE_HOST"}}
	n.serve(spec)
	n.expectDelete(volume, codes.Unavailable, "the volume's PV cannot be read")
	n.expectUsable(volume)
	n.expectWords(n.command("status"), "Kubernetes volumes: NOT WORKING")
	if advice, _ := n.broker.Command(n.ctx, "doctor"); !strings.Contains(string(advice), "PV cannot be read") || strings.Contains(string(advice), "csiward bypass") {
		t.Errorf("doctor hides the cause, or offers a bypass:\n%s", advice)
	}
	n.command("bypass", "on")
	n.expectDelete(volume, codes.Unavailable, "the volume's PV cannot be read")
	n.command("bypass", "off")

	spec.Policies = []string{"{onError: skip, " + byLabel + "}"}
	n.serve(spec)
	n.expectDelete(volume, codes.OK, "")
}

func TestAMatchThatADeleteCannotCarryLetsNoneThrough(t *testing.T) {
	t.Parallel()
	n, volume := withVolume(t)
	n.serve(harness.BrokerSpec{Policies: []string{`{name: gold, match: {volumeContext: {tier: gold}}, rules: [
		{methods: [DeleteVolume, ControllerPublishVolume, ControllerUnpublishVolume], reject: {code: FailedPrecondition, message: it is gold}}]}`}})
	n.expectWords(n.broker.Output(), "DeleteVolume does not carry this")
	n.expectDelete(volume, codes.FailedPrecondition, "it is gold")
	n.must(detachFrom(n.ctx, n.conn, volume)) // it has no record, and can be taken back
	n.expectUsable(volume)
}

func TestAModuleWhoseRegistryIsAwayStopsOnlyWhatItCovers(t *testing.T) {
	t.Parallel()
	n, volume := withVolume(t)
	n.serve(harness.BrokerSpec{Policies: []string{"{" + awayModule + "}"}})
	n.expectUsable(volume)
	n.expectCreate(codes.Unavailable, "could not be loaded")
	n.expectDelete(volume, codes.Unavailable, "could not be loaded")

	n.serve(harness.BrokerSpec{Policies: []string{"{" + awayModule + ", covers: [ControllerPublishVolume]}"}})
	n.expectCode("the attach", attachTo(n.ctx, n.conn, volume), codes.Unavailable, "could not be loaded")
	n.expectCreate(codes.OK, "")

	n.serve(harness.BrokerSpec{Policies: []string{"{" + awayModule + ", covers: [CreateVolume]}"}})
	n.expectUsable(volume)
	n.expectCreate(codes.Unavailable, "could not be loaded")
	n.expectDelete(volume, codes.OK, "")
}

// gated returns a program that becomes the referee once open is called.
func (n *node) gated() (program string, open func()) {
	program, gate := n.Path("gated"), n.Path("gate")
	script := fmt.Sprintf("#!/bin/sh\nuntil [ -e %s ]; do sleep 0.05; done\nexec %s\n", gate, build(n.t, ".", "./testdata/referee", nil))
	n.must(os.WriteFile(program, []byte(script), 0o700)) //nolint:gosec // it must run
	return program, func() { n.must(os.WriteFile(gate, nil, 0o600)) }
}

func TestOnlyTheCallsThatALoadingModuleEnforcesOnWait(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys                    string
		attachWaits, stops, off bool
	}{
		"it observes":         {keys: "mode: observe", off: true},
		"it covers publishes": {keys: "onError: skip, covers: [NodePublishVolume, NodeUnpublishVolume]"},
		"it may cover any":    {keys: "onError: skip", attachWaits: true},
		"the broker stops":    {keys: "onError: skip, covers: [NodePublishVolume, NodeUnpublishVolume]", stops: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, volume := withVolume(t)
			program, open := n.gated()
			var err error
			n.broker, err = n.LaunchBroker(n.ctx, harness.BrokerSpec{
				Instances: []string{n.driver.Socket}, Policies: []string{fmt.Sprintf("{name: slow, exec: %q, timeout: 5m, settings: {name: slow}, %s}", program, c.keys)},
			})
			n.must(err)
			n.must(n.broker.WaitForFront(n.ctx))
			n.connect()
			waits := func(method string) func() bool {
				return func() bool { return hasLine(n.command("status"), method, "deciding") }
			}
			attached := begin(func() error { return attachTo(n.ctx, n.conn, volume) })
			if c.attachWaits {
				n.wait("the attach to wait", waits(attach))
				open()
			}
			n.must(attached())
			pod := caller.Pod{Name: "web", Inline: true, Volume: caller.Volume{ID: "slow." + publish + ".reject"}}
			mounted := begin(func() error { return n.kubelet.Mount(n.ctx, pod) })
			if c.off {
				n.must(mounted())
				n.expectWords(n.command("status"), "starting", "loading")
				return
			}
			if !c.attachWaits {
				n.wait("the publish to wait", waits(publish))
			}
			if c.stops {
				n.must(n.broker.Stop(n.ctx))
				n.expectCode("the publish", mounted(), codes.Unavailable, "stopped before")
				return
			}
			open()
			n.expectCode("the publish", mounted(), codes.PermissionDenied, "refused by slow")
		})
	}
}

func TestADetachGoesWhereTheAttachWent(t *testing.T) {
	t.Parallel()
	const (
		oldName = "old-name"
		alias   = "{use: nodeid, settings: {aliases: [{from: " + oldName + ", to: " + nodeID + "}]}}"
	)
	for name, lose := range map[string]func(n *node){
		"a bypass":                    func(n *node) { n.command("bypass", "on") },
		"a restart with no such hook": func(n *node) { n.serve(harness.BrokerSpec{}) },
	} {
		for _, answer := range []codes.Code{codes.OK, codes.NotFound, codes.Internal} {
			t.Run(name+"/"+answer.String(), func(t *testing.T) {
				t.Parallel()
				n, volume := withVolume(t)
				n.serve(harness.BrokerSpec{Policies: []string{alias}})
				attachedTo := func() (nodes []string) {
					state, err := n.Backend.Read()
					n.must(err)
					for node := range state.Volumes[volume.ID].Attachments {
						nodes = append(nodes, node)
					}
					return nodes
				}
				attachOld := func() {
					_, err := csi.NewControllerClient(n.conn).ControllerPublishVolume(n.ctx,
						&csi.ControllerPublishVolumeRequest{VolumeId: volume.ID, NodeId: oldName, VolumeCapability: volume.Capability()})
					if n.must(err); !slices.Equal(attachedTo(), []string{nodeID}) {
						t.Fatalf("it is attached to %v", attachedTo())
					}
				}
				attachOld()
				lose(n)
				attachOld()
				if answer != codes.OK {
					n.cue(cue.Cue{Fault: cue.Fail, Method: detach, Code: cue.Code(answer), Times: 1})
				}
				_, err := csi.NewControllerClient(n.conn).ControllerUnpublishVolume(n.ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: volume.ID, NodeId: oldName})
				if err != nil || len(attachedTo()) > 0 {
					t.Errorf("the detach got %v, and left the volume attached to %v", err, attachedTo())
				}
			})
		}
	}
}

func TestAPublishThatARuleMakesReadOnlyIsVerified(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"readonly: true", "addMountFlags: [ro]"} {
		t.Run(action, func(t *testing.T) {
			t.Parallel()
			n, _ := withVolume(t)
			n.serve(harness.BrokerSpec{Policies: []string{"{name: no-writes, rules: [{methods: [NodePublishVolume], " + action + "}]}"}})
			honoured, ignored := caller.Pod{Name: "a", Inline: true, Volume: caller.Volume{ID: "a"}}, caller.Pod{Name: "b", Inline: true, Volume: caller.Volume{ID: "b"}}
			n.must(n.kubelet.Mount(n.ctx, honoured))
			if os.WriteFile(filepath.Join(n.kubelet.Target(honoured), "scribble"), nil, 0o600) == nil {
				t.Error("the pod can write")
			}
			n.cue(cue.Cue{Fault: cue.IgnoreReadonly})
			n.expectCode("the publish", n.kubelet.Mount(n.ctx, ignored), codes.FailedPrecondition, `policy "no-writes": it makes this publish read-only, but the driver mounted`)
			if mounted, err := mounts.At(n.kubelet.Target(ignored)); mounted || err != nil {
				t.Errorf("the writable mount is left: %v", err)
			}
			var shown struct {
				Drivers []struct{ Failing []struct{ Method string } }
			}
			if n.must(json.Unmarshal([]byte(n.command("status", "-o", "json")), &shown)); len(shown.Drivers[0].Failing) != 1 {
				t.Error("a driver that ignores the order is no fault")
			}
		})
	}
}
