package rules_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
)

func page(tb testing.TB) string {
	tb.Helper()
	text, err := os.ReadFile("../../../../docs/writing-policies.md")
	if err != nil {
		tb.Fatal(err)
	}
	return string(text)
}

// examples returns the page's policies by name.
func examples(tb testing.TB) map[string]string {
	tb.Helper()
	found := map[string]string{}
	for _, block := range regexp.MustCompile("(?s)```yaml[^\n]*\n(?:policies:\n)?(- name: (\\S+).*?)```").FindAllStringSubmatch(page(tb), -1) {
		found[block[2]] = block[1]
	}
	return found
}

func TestTheExamplesDoWhatThePageSays(t *testing.T) {
	const namespace = "csi.storage.k8s.io/pvc/namespace"
	tests := map[string][]exchange{
		"size-limit": {
			{method: "CreateVolume", request: "capacityRange: {requiredBytes: 1Ti}"},
			{method: "CreateVolume", unsent: true, code: codes.InvalidArgument},
			{method: "CreateVolume", request: "capacityRange: {limitBytes: 2Ti}", unsent: true, code: codes.InvalidArgument},
			{method: "ControllerExpandVolume", request: "capacityRange: {requiredBytes: 1Gi, limitBytes: 1Ti}"},
			{method: "CreateVolume", request: "capacityRange: {requiredBytes: 1099511627777}", unsent: true, code: codes.InvalidArgument, message: `policy "size-limit": volumes need a size of at most 1Ti`},
			{method: "ControllerExpandVolume", request: "capacityRange: {requiredBytes: 2Ti}", unsent: true, code: codes.InvalidArgument},
		},
		"default-parameters": {
			{method: "CreateVolume", sent: "parameters: {encrypted: true, type: gp3, owner: unknown}"},
			{method: "CreateVolume", request: "parameters: {encrypted: false, type: io2, " + namespace + ": shop}", sent: "parameters: {encrypted: true, owner: shop}"},
		},
		"xfs-nouuid": {
			{method: "NodeStageVolume", request: "fsType: xfs, mountFlags: [noatime]", sent: "mountFlags: [noatime, nouuid]", reason: "rule 1: adds nouuid"},
			{method: "NodeStageVolume", request: "fsType: ext4"},
			{method: "NodeStageVolume", request: "accessType: block"},
		},
		"keep-volumes": {
			{method: "DeleteVolume", request: "volumeId: known", unsent: true, code: codes.FailedPrecondition},
			{method: "DeleteVolume", request: "volumeId: away", unsent: true, code: codes.Unavailable},
			{method: "DeleteVolume"},
		},
		"patient": {{method: "NodeStageVolume", fails: "again in 5ms", code: codes.Internal, reason: "attempt 2 of 3 failed"}},
		"keep-snapshots": {
			{method: "DeleteSnapshot", request: "snapshotId: snap-0b2", unsent: true, code: codes.FailedPrecondition, message: "snap-0b2 is protected"},
			{method: "DeleteSnapshot", request: "snapshotId: audit-7", unsent: true, code: codes.FailedPrecondition},
			{method: "DeleteSnapshot", request: "snapshotId: snap-0c3"},
		},
		"zone-known": {
			{method: "NodeGetInfo", reply: `nodeId: n, accessibleTopology: {segments: {region: r, zone: ""}}`, code: codes.Unavailable, message: "zone is not known yet"},
			{method: "NodeGetInfo", reply: "nodeId: n, accessibleTopology: {segments: {zone: a}}"},
			{method: "NodeGetInfo", reply: "nodeId: n"},
		},
		"zone-label": {
			{
				method: "NodeGetInfo", reply: "nodeId: n, accessibleTopology: {segments: {example.com/zone: West-1}}",
				heard: "maxVolumesPerNode: 24, accessibleTopology: {segments: {topology.kubernetes.io/zone: west-1}}",
			},
			{method: "NodeGetInfo", reply: "nodeId: n"},
		},
	}
	found := examples(t)
	if len(found) != len(tests) {
		t.Errorf("the page has %d examples, and %d are tested", len(found), len(tests))
	}
	for name, exchanges := range tests {
		for _, x := range exchanges {
			t.Run(name, func(t *testing.T) { x.check(t, found[name]) })
		}
	}
}

func TestThePageShowsARealMistake(t *testing.T) {
	_, err := load(t, strings.NewReplacer("capacity_range", "capacity", "\n    ", "\n      ", "\n  rules", "\n    rules", "- name", "  - name").Replace(examples(t)["size-limit"]), false)
	if err == nil || !strings.Contains(page(t), "\n"+err.Error()+"\n") {
		t.Errorf("the page lacks %v", err)
	}
}
