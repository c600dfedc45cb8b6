package report

import (
	"cmp"
	"fmt"
	"time"
)

// LetGo is a call that a policy has held on suspicion for as long as it may, and that goes on as with no broker (G13).
type LetGo struct {
	// VolumeID is the name while the volume is being created.
	VolumeID string `json:"volumeId"`
	Method   string `json:"method"`
	Path     string `json:"path,omitempty"`
	NodeID   string `json:"nodeId,omitempty"`
	PodUID   string `json:"podUid,omitempty"`
	Policy   string `json:"policy"`
	// Cause is what the policy suspects.
	Cause string    `json:"cause"`
	Since time.Time `json:"since"`
	// Succeeded is set if the call has since.
	Succeeded bool `json:"succeeded"`
}

func (d Driver) printLetGo(p *page, now time.Time) {
	var lines []string
	for _, l := range d.LetGo {
		lines = append(lines, fmt.Sprintf("LET GO: %s of %s%s, %s; policy %s only suspects a fault: %s",
			l.Method, l.VolumeID, prefixed(" at ", cmp.Or(l.Path, l.NodeID)), Ago(now, l.Since), l.Policy, l.Cause))
	}
	p.some("  ", lines, shownFailing)
}
