package load

import (
	"log/slog"
	"strings"
	"testing"
)

func TestG8AModuleThatSeesSecretsIsNotQuoted(t *testing.T) {
	for _, secrets := range []bool{false, true} {
		var out strings.Builder
		NewPool("", slog.New(slog.NewTextHandler(&out, nil))).logFor(recipe{name: "mine", secrets: secrets}).Info("module log", "line", "hunter2")
		if got := out.String(); strings.Contains(got, "hunter2") == secrets || !strings.Contains(got, "policy=mine") {
			t.Errorf("with the grant %v the log is %s", secrets, got)
		}
	}
}
