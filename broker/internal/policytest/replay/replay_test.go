package replay

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/plugins/policy"
)

func taped(t *testing.T, request proto.Message) tape.Call {
	t.Helper()
	m := method.Find(strings.TrimSuffix(string(request.ProtoReflect().Descriptor().Name()), "Request"))
	body, err := proto.Marshal(request)
	if err != nil {
		t.Fatal(err)
	}
	now := time.Now()
	return tape.Call{Method: m, Request: body, Began: now, Last: now, Times: 1, RPCs: []tape.RPC{{Method: m, Delivery: policy.Delivery_ANSWERED}}}
}

func readBack(t *testing.T, calls ...tape.Call) (string, []*cases.Case) {
	t.Helper()
	text, err := File([]Volume{{ID: "v\n", Driver: &policy.Driver{NodeCapabilities: []string{"99"}}, Calls: calls}})
	file := filepath.Join(t.TempDir(), "cases.yaml")
	if err != nil || os.WriteFile(file, []byte(text), 0o600) != nil {
		t.Fatal(err)
	}
	all, err := cases.Read(file)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return text, all
}

func publish() *csi.NodePublishVolumeRequest {
	request, _ := csiyaml.Request(method.Find(policy.NodePublishVolume), nil).(*csi.NodePublishVolumeRequest)
	request.StagingTargetPath = ""
	return request
}

func TestRequestsAreReadBackAsTheyWere(t *testing.T) {
	odd := publish()
	odd.VolumeContext = map[string]string{}
	for _, text := range []string{"", "null", "~", "<<", "on", "010", "a: b # c", " x ", "*a", "x\ny\n", "\x1b[2J", "\u202e", "\u00a0\u2028", "\ufffd", "é😀", `\"`, "A_b", "ab"} {
		odd.VolumeContext[text] = text
		odd.VolumeCapability.GetMount().MountFlags = append(odd.VolumeCapability.GetMount().MountFlags, text)
	}
	block := &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}}
	requests := []proto.Message{odd, &csi.NodeStageVolumeRequest{VolumeId: "v", StagingTargetPath: "/s", VolumeCapability: block}, &csi.CreateVolumeRequest{
		Name: "n", VolumeCapabilities: []*csi.VolumeCapability{block, publish().VolumeCapability}, CapacityRange: &csi.CapacityRange{RequiredBytes: 1 << 40},
		VolumeContentSource:       &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: "from"}}},
		AccessibilityRequirements: &csi.TopologyRequirement{Requisite: []*csi.Topology{{Segments: map[string]string{"zone": "a"}}, {}}},
	}, &csi.ControllerUnpublishVolumeRequest{VolumeId: "v"}}
	for _, m := range method.All() {
		if m.Has("volume_id", "source_volume_id") {
			requests = append(requests, csiyaml.Request(m, nil))
		}
	}
	for _, request := range requests {
		c := taped(t, request)
		c.Code, c.Message, c.RPCs[0].Code, c.RPCs[0].Message = 99, "a\n\x1b\u202e: b", 99, "a\n\x1b\u202e: b"
		text, all := readBack(t, c)
		if !proto.Equal(all[0].Request, request) || all[0].Answers[0].Message != c.Message {
			t.Errorf("%v\nis read back as %v from\n%s", request, all[0].Request, text)
		}
		if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("the file is not safe on a terminal: %q", text)
		}
	}
}

func TestWhatLooksLikeACredentialIsMasked(t *testing.T) {
	request := publish()
	request.VolumeContext = map[string]string{"adminPassword": "hunter2", "url": "smb://me:hunter2@host", "kmsKeyId": "visible"}
	c := taped(t, request)
	c.Target = tape.Place{State: "mounted", FsType: "cifs", Options: "rw", SuperOptions: "rw,secret=hunter2"}
	if text, _ := readBack(t, c); strings.Contains(text, "hunter2") || !strings.Contains(text, "visible") {
		t.Error(text)
	}
}

func TestACaseEndsWhereTheJournalKnewMoreThanItsCalls(t *testing.T) {
	first, repeat := taped(t, publish()), taped(t, publish())
	repeat.Past.Succeeded, repeat.Secrets = repeat.Began.Add(-time.Hour), "changed"
	if _, all := readBack(t, first, repeat); len(all) != 2 || all[1].Facts.LastSuccess.Ago != time.Hour {
		t.Errorf("a success that no call made gives %d cases", len(all))
	}
	first.Succeeded = true
	if _, all := readBack(t, first, repeat); len(all) != 1 || len(all[0].Then) != 1 {
		t.Errorf("a success and its repeat give %d cases", len(all))
	}
}

func TestAFileThatWouldBeTooLargeKeepsTheLatestCalls(t *testing.T) {
	var calls []tape.Call
	for i := range 30 {
		request := publish()
		request.VolumeContext = map[string]string{"large": strings.Repeat("x", 40_000), "number": fmt.Sprint(i)}
		calls = append(calls, taped(t, request))
	}
	if text, _ := readBack(t, calls...); !strings.Contains(text, `number: "29"`) || !strings.Contains(text, "no longer remembered: 15") {
		t.Error(text[:500])
	}
}
