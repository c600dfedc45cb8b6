package policy_test

import (
	"math"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "4096": 4096, "1k": 1000, "1Ki": 1024, "1Ti": 1 << 40, "1.5 GiB": 3 << 29, "2gb": 2e9, "1e9": 1e9, "1E+3": 1000, "1E": 1e18,
		".5Mi": 1 << 19, "0.1Ki": 103, "7Ei": 7 << 60, "9223372036854775807": math.MaxInt64, "9007199254740993": 1<<53 + 1, "5B": 5,
	} {
		if got, ok := policy.ParseSize(text); !ok || got != want {
			t.Errorf("%q is %d (%t), want %d", text, got, ok, want)
		}
	}
	for _, text := range []string{"", ".", "Gi", "-1", "1Tx", "1i", "1.2.3", "8Ei", "99Ei", "9223372036854775808", "1e19", "1e-3", "1,000", "1é"} {
		if got, ok := policy.ParseSize(text); ok {
			t.Errorf("%q is read as %d", text, got)
		}
	}
}

type sized struct{ most int64 }

func (p *sized) Configure(s *policy.Setup) *policy.Manifest {
	p.most = s.Size("most", "1Ti", "help")
	return nil
}

func (*sized) Decide(*policy.Event) *policy.Decision { return nil }

func TestASizeSetting(t *testing.T) {
	for settings, want := range map[string]struct {
		most     int64
		problems int
	}{``: {1 << 40, 0}, `{"most": "2Gi"}`: {2 << 30, 0}, `{"most": 512}`: {512, 0}, `{"most": "big"}`: {1 << 40, 1}} {
		var p sized
		m := policy.Configure(&p, &policy.Config{SettingsJson: settings}, nil)
		if p.most != want.most || len(m.Problems) != want.problems || m.Settings[0].Type != "size" || m.Settings[0].Default != "1Ti" {
			t.Errorf("%s gives %d and %+v", settings, p.most, m)
		}
	}
}
