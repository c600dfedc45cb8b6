//go:build long

package proof

import (
	"context"
	"net"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/conformance/internal/harness"
)

// lateZone is a driver that has started before its node's metadata can be read.
type lateZone struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer
	zone atomic.Pointer[string]
}

func (*lateZone) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: "late.csiward.io", VendorVersion: "1"}, nil
}

func (d *lateZone) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: nodeID, AccessibleTopology: &csi.Topology{Segments: map[string]string{"example.com/zone": *d.zone.Load()}}}, nil
}

// documentedRules returns an example of docs/writing-policies.md on one line.
func (n *node) documentedRules(name string) string {
	n.t.Helper()
	page, err := os.ReadFile("../../docs/writing-policies.md")
	n.must(err)
	var list yaml.Node
	n.must(yaml.Unmarshal(regexp.MustCompile("- name: "+name+"\n[^`]*").Find(page), &list))
	entry := list.Content[0].Content[0]
	entry.Style = yaml.FlowStyle
	line, err := yaml.Marshal(entry)
	n.must(err)
	return strings.TrimSpace(string(line))
}

func TestAnEmptyZoneNeverReachesKubelet(t *testing.T) {
	t.Parallel()
	n, driver, server := newNode(t), &lateZone{}, grpc.NewServer()
	driver.zone.Store(new(""))
	csi.RegisterIdentityServer(server, driver)
	csi.RegisterNodeServer(server, driver)
	listener, err := new(net.ListenConfig).Listen(n.ctx, "unix", n.Path("csi", "late.sock"))
	n.must(err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	n.startBroker(harness.BrokerSpec{Policies: []string{n.documentedRules("zone-known"), n.documentedRules("zone-label")}})
	n.connect()

	kubelet := csi.NewNodeClient(n.conn)
	for range 2 {
		info, err := kubelet.NodeGetInfo(n.ctx, &csi.NodeGetInfoRequest{})
		if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), `policy "zone-known": the node's zone is not known yet`) {
			t.Fatalf("with an empty zone kubelet gets %v, %v", info, err)
		}
	}
	driver.zone.Store(new("West-1"))
	info, err := kubelet.NodeGetInfo(n.ctx, &csi.NodeGetInfoRequest{})
	n.must(err)
	segments := info.GetAccessibleTopology().GetSegments()
	if info.GetNodeId() != nodeID || segments["example.com/zone"] != "West-1" || segments["topology.kubernetes.io/zone"] != "west-1" {
		t.Errorf("once the zone is known kubelet gets %v", info)
	}
	shown, err := n.broker.Command(n.ctx, "status")
	n.must(err)
	if !regexp.MustCompile(`zone-known +rules +enforce`).Match(shown) {
		t.Errorf("status does not show the policy's kind:\n%s", shown)
	}
}

func TestARuleKnowsTimeZonesWhereTheSystemHasNone(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	const hide = `for d in /usr/share/zoneinfo /usr/share/lib/zoneinfo /usr/lib/locale/TZ /etc/zoneinfo; do [ ! -d $d ] || mount -t tmpfs none $d || exit; done; ` +
		`exec env -u ZONEINFO GOROOT=/nonexistent "$@"`
	n.startDriver(harness.DriverSpec{})
	n.startBroker(harness.BrokerSpec{Propagation: harness.HostToContainer, Wrapper: []string{"/bin/sh", "-c", hide, "sh"}, Policies: []string{
		`{rules: [{methods: [NodeGetInfo], reject: {code: Aborted, message: {cel: '"hour " + string(timestamp("2026-07-01T10:00:00Z").getHours("Europe/Berlin"))'}}}]}`,
	}})
	n.connect()
	if _, err := csi.NewNodeClient(n.conn).NodeGetInfo(n.ctx, &csi.NodeGetInfoRequest{}); !strings.HasSuffix(status.Convert(err).Message(), "hour 12") {
		t.Errorf("the caller gets %v", err)
	}
}
