package policy_test

import (
	"slices"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
)

func TestSplitFlags(t *testing.T) {
	for _, c := range []struct{ entries, want []string }{
		{nil, nil},
		{[]string{"", ",", " "}, nil},
		{[]string{"ro", "noatime"}, []string{"ro", "noatime"}},
		{[]string{" ro ,,vers=4.1,"}, []string{"ro", "vers=4.1"}},
		{[]string{`context="s0:c1,c2",ro`}, []string{`context="s0:c1,c2"`, "ro"}},
		{[]string{`a="open,b`, "c,d"}, []string{`a="open,b`, "c", "d"}},
	} {
		if got := policy.SplitFlags(c.entries); !slices.Equal(got, c.want) {
			t.Errorf("%q gave %q, want %q", c.entries, got, c.want)
		}
	}
}
