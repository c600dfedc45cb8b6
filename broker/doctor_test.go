package broker_test

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/ops/report"
)

func (s *served) awaitFindings(want ...report.Kind) {
	s.t.Helper()
	eventually(s.t, "doctor finds what is expected", func() bool {
		r, err := s.admin.Doctor(s.t.Context())
		if err != nil {
			return false // the broker is still starting
		}
		var kinds []report.Kind
		for _, f := range r.Findings {
			kinds = append(kinds, f.Kind)
		}
		return slices.Equal(kinds, want) && r.OK() == (len(want) == 0)
	})
}

func TestDoctorFindsABrokenPolicyUntilItLoads(t *testing.T) {
	t.Parallel()
	r := newRig(t, wasm)
	s, _ := r.serve()
	s.awaitFindings(report.PolicyBroken)
	r.write("m.wasm", wasmSaying(t, "arrived"))
	s.awaitFindings()
}

func TestDoctorFindsAClosedFrontAndThenNoRegistration(t *testing.T) {
	t.Parallel()
	r := newRig(t, "drivers: [{register: {dir: $DIR, path: $DIR/front.sock}}]\n")
	other, err := new(net.ListenConfig).Listen(t.Context(), "unix", r.path("front.sock"))
	must(t, err)
	s := r.launch()
	s.awaitFindings(report.FrontClosed)
	must(t, other.Close())
	s.awaitFindings(report.NotRegistered)
}

func TestDoctorFindsAHarmfulSettingAndSuggestsNone(t *testing.T) {
	t.Parallel()
	r := newRig(t, "policies: [{use: limits, settings: {perNode: 1}}]\n")
	r.options.CSIAddress = r.path("azure.sock")
	startDriver(t, "disk.csi.azure.com", r.options.CSIAddress)
	s, _ := r.serve()
	s.awaitFindings(report.HarmfulSetting)
	diagnosis, err := s.admin.Doctor(t.Context())
	suggested := diagnosis.SuggestedConfig
	if must(t, err); strings.Contains(suggested, "perNode") {
		t.Error(suggested)
	}
	r.write("config.yaml", suggested)
	s.awaitFindings()
}
