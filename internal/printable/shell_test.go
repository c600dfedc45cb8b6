package printable_test

import (
	"os/exec"
	"testing"

	"github.com/csiward/csiward/internal/printable"
)

func TestAShellReadsBackWhatWasQuoted(t *testing.T) {
	for _, text := range []string{
		"/var/lib/kubelet", "", "a b", "kubernetes.io~csi", "it's", "$(echo no); `echo no` *", "a\nb\x1b[2J'7", "\xff\\n", "a\u202eb",
	} {
		word := printable.Shell(text)
		got, err := exec.CommandContext(t.Context(), "bash", "-c", "printf '[%s]' "+word).Output() //nolint:gosec // the quoting is under test
		if err != nil || string(got) != "["+text+"]" || printable.Line(word) != word {
			t.Errorf("%q is quoted as %q, and read as %q (%v)", text, word, got, err)
		}
	}
}
