package guard

import (
	"strings"

	"github.com/csiward/csiward/broker/internal/csi/redact"
	"github.com/csiward/csiward/plugins/policy"
)

// Notes returns the changes without the call's secrets (G8). A note acts only
// through a later decision, which passes the guards like any other.
//
// Keys are scrubbed only for a policy that is shown secrets. Another's key can
// equal one only by chance, as when a user name is also a namespace, and the
// policy would never find its note again.
func Notes(secrets redact.Secrets, grants Grants, asked []*policy.NoteChange) []*policy.NoteChange {
	scrub := func(text string) string { return strings.ToValidUTF8(secrets.Scrub(text), "\uFFFD") }
	scrubbed := make([]*policy.NoteChange, len(asked))
	for i, c := range asked {
		c = c.CloneVT()
		if c.Text = scrub(c.Text); grants.Has(policy.Grant_SECRETS) {
			c.Key = scrub(c.Key)
		}
		scrubbed[i] = c
	}
	return scrubbed
}
