//go:build long

package proof

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// giveUpAtDriver makes a call that the driver does not answer, and leaves it once the driver has it, as a caller that times out does.
func (n *node) giveUpAtDriver(method string, call func(context.Context) error) {
	n.t.Helper()
	before := len(n.received().To(method))
	ctx, cancel := context.WithCancel(n.ctx)
	result := begin(func() error { return call(ctx) })
	n.wait("the driver to get "+method, func() bool { return len(n.received().To(method)) > before })
	cancel()
	if err := result(); status.Code(err) != codes.Canceled {
		n.t.Fatalf("%s ended with %v", method, err)
	}
}

func (n *node) runningAtDriver(method string) int {
	return len(n.received().To(method).Where(calllog.Call.Running))
}

func attachTo(ctx context.Context, conn grpc.ClientConnInterface, volume caller.Volume) error {
	_, err := csi.NewControllerClient(conn).ControllerPublishVolume(ctx,
		&csi.ControllerPublishVolumeRequest{VolumeId: volume.ID, NodeId: nodeID, VolumeCapability: volume.Capability()})
	return err
}

func detachFrom(ctx context.Context, conn grpc.ClientConnInterface, volume caller.Volume) error {
	_, err := csi.NewControllerClient(conn).ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: volume.ID, NodeId: nodeID})
	return err
}

func TestAFormerLeaderDetachesNoDiskInUse(t *testing.T) {
	t.Parallel()
	for name, brokered := range map[string]bool{"directly": false, "through the broker": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			n.startDriver(harness.DriverSpec{Instance: "a"})
			if brokered {
				n.startBroker(harness.BrokerSpec{Policies: []string{"{use: deadline}", "{use: retry}"}})
			}
			n.connect()
			volume := n.volume("data", caller.Volume{})
			n.must(attachTo(n.ctx, n.conn, volume))
			n.cue(cue.Cue{Fault: cue.Slow, Method: detach})
			n.giveUpAtDriver(detach, func(ctx context.Context) error { return detachFrom(ctx, n.conn, volume) })
			n.must(n.conn.Close())
			n.wait("the detach to end with its caller", func() bool { return n.runningAtDriver(detach) == 0 })

			other, err := n.StartDriver(n.ctx, harness.DriverSpec{Instance: "b", Socket: n.Path("b.sock")})
			n.must(err)
			leader, err := caller.Dial(other.Socket)
			n.must(err)
			defer leader.Close()
			n.must(detachFrom(n.ctx, leader, volume))
			n.must(attachTo(n.ctx, leader, volume))
			n.cue()
			if brokered {
				n.must(n.broker.Stop(n.ctx)) // It finishes whatever it still runs.
			}
			state, err := n.Backend.Read()
			n.must(err)
			if _, attached := state.Volumes[volume.ID].Attachments[nodeID]; !attached || len(n.received().To(detach)) != 2 {
				t.Errorf("attached: %t, after these detaches: %+v", attached, n.received().To(detach))
			}
		})
	}
}

func TestACreateThatNoCallerHeardIsReportedAndNeverRejected(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(harness.DriverSpec{})
	spec := harness.BrokerSpec{Policies: []string{"{use: deadline}"}, Metrics: true}
	n.startBroker(spec)
	n.connect()
	createVolume := func(ctx context.Context, name string) error {
		_, err := csi.NewControllerClient(n.conn).CreateVolume(ctx,
			&csi.CreateVolumeRequest{Name: name, VolumeCapabilities: []*csi.VolumeCapability{caller.Volume{}.Capability()}}, grpc.WaitForReady(true))
		return err
	}
	reported := func() bool {
		return strings.Contains(n.command("status"), "UNCLAIMED: volume late was created as vol-late")
	}

	n.cue(cue.Cue{Fault: cue.Slow, Method: create})
	n.giveUpAtDriver(create, func(ctx context.Context) error { return createVolume(ctx, "late") })
	n.must(n.flushConnection())
	n.cue()
	n.wait("the report of the volume", reported)
	n.wait("the log line", func() bool { return hasLine(n.broker.Output(), "unclaimed", "vol-late") })
	if !hasLine(n.metrics(), "csiward_unclaimed_creates", "} 1") {
		t.Error("the metric does not count it")
	}

	n.must(n.broker.Stop(n.ctx))
	spec.Policies = []string{`{name: no-creates, rules: [{methods: [CreateVolume], reject: {code: InvalidArgument, message: no more volumes}}]}`}
	n.startBroker(spec)
	if !reported() {
		t.Error("a restart has ended the report")
	}
	if err := createVolume(n.ctx, "new"); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a new name got %v", err)
	}
	n.must(createVolume(n.ctx, "late"))
	if reported() {
		t.Error("the volume is still reported after a caller has heard of it")
	}
}

// flushConnection returns once the broker has read all that was sent on the sidecars' connection, a cancellation included.
func (n *node) flushConnection() error {
	_, err := csi.NewIdentityClient(n.conn).Probe(n.ctx, &csi.ProbeRequest{})
	return err
}

func TestBypassAndReloadFreeQueuedCalls(t *testing.T) {
	t.Parallel()
	limits := harness.BrokerSpec{Policies: []string{"{use: limits, settings: {concurrency: 1}}", "{use: deadline}"}}
	for name, free := range map[string]func(n *node, spec harness.BrokerSpec){
		"bypass on":       func(n *node, _ harness.BrokerSpec) { n.command("bypass", "on") },
		"a narrow bypass": func(n *node, _ harness.BrokerSpec) { n.command("bypass", "on", "--policy", "limits") },
		"a higher limit": func(n *node, spec harness.BrokerSpec) {
			spec.Policies = []string{"{use: limits, settings: {concurrency: 5}}", "{use: deadline}"}
			n.must(n.broker.Configure(spec))
		},
		"bypass: true": func(n *node, _ harness.BrokerSpec) {
			text, err := os.ReadFile(n.broker.ConfigFile)
			n.must(err)
			n.must(os.WriteFile(n.broker.ConfigFile, append(text, "bypass: true\n"...), 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, spec := newNode(t), limits
			n.startDriver(harness.DriverSpec{})
			spec.Instances = []string{n.Path("csi", "*.sock")}
			n.startBroker(spec)
			n.connect()
			stuck, queued := n.volume("stuck", caller.Volume{}), n.volume("second", caller.Volume{})
			n.cue(cue.Cue{Fault: cue.Slow, Method: attach, VolumeID: stuck.ID})
			n.giveUpAtDriver(attach, func(ctx context.Context) error { return attachTo(ctx, n.conn, stuck) })
			ctx, cancel := context.WithTimeout(n.ctx, time.Minute)
			defer cancel()
			result := begin(func() error { return attachTo(ctx, n.conn, queued) })
			n.wait("the second attach to be queued", func() bool { return hasLine(n.command("status"), queued.ID, "queued") })
			free(n, spec)
			n.must(result())
			if strings.HasPrefix(name, "bypass") {
				n.wait("the attach without a caller to be cancelled", func() bool { return n.runningAtDriver(attach) == 0 })
			} else if n.runningAtDriver(attach) != 1 {
				t.Error("the attach that deadline keeps alive was cancelled")
			}
		})
	}
}
