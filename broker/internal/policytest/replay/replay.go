// Package replay writes the calls on a tape as a cases file that expects what happened.
package replay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/plugins/policy"
)

// Volume is one volume's calls, and the broker that they went through.
type Volume struct {
	ID     string
	Driver *policy.Driver
	// Listen is set if the broker has several drivers.
	Listen, NodeName string
	SeesMounts       bool
	Calls            []tape.Call
	// Missing counts the calls that are no longer on the tape.
	Missing int
}

const header = `# Calls that a csiward broker remembered, without their secrets. Each expects what happened.
# To see what another config would have done: csiward policy test CONFIG THIS-FILE
`

// File returns the cases. Of more calls than a cases file can hold, it keeps each volume's latest.
func File(volumes []Volume) (string, error) {
	for {
		text, err := render(volumes)
		if err != nil || yamldoc.Parse("", []byte(text)).Err() == nil {
			return text, err
		}
		if !slices.ContainsFunc(volumes, func(v Volume) bool { return len(v.Calls) > 1 }) {
			return "", errors.New("these calls do not fit in a cases file; name one volume")
		}
		for i, v := range volumes {
			volumes[i].Calls, volumes[i].Missing = v.Calls[len(v.Calls)/2:], v.Missing+len(v.Calls)/2
		}
	}
}

func render(volumes []Volume) (string, error) {
	var all []*yaml.Node
	for _, v := range volumes {
		for i, calls := range sequences(v.Calls) {
			c := v.caseOf(len(all)+1, calls).Write()
			if i == 0 && v.Missing > 0 {
				c.HeadComment = fmt.Sprintf("Calls of this volume that are no longer remembered: %d", v.Missing)
			}
			all = append(all, c)
		}
	}
	file := csiyaml.Mapping()
	csiyaml.Set(file, "cases", csiyaml.List(all...))
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(file), encoder.Close()); err != nil {
		return "", err
	}
	return header + escaped(text.String()), nil
}

// escaped makes the file safe on a terminal. The encoder leaves characters such
// as a right-to-left override as they are, and csiyaml.Text has put each in double quotes.
func escaped(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || printable.Line(string(r)) == string(r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, `\U%08X`, r)
		}
	}
	return out.String()
}

// sequences splits the calls wherever the journal held something else than the
// calls before would leave: after a restart, where calls are forgotten, or where
// the driver has died since it left one unanswered. Only the first call of a case can state its past.
func sequences(calls []tape.Call) (all [][]tape.Call) {
	var succeeded, doubted map[journal.Key]bool
	for _, c := range calls {
		decoded := call.Decode(c.Method, c.Request)
		if decoded == nil {
			continue
		}
		own, stage := evidence.KeyOf(c.Method.Subject, decoded.Request), evidence.KeyOf(method.Stage, decoded.Request)
		needsStage := c.Method.Name == policy.NodePublishVolume && decoded.Request.StagingPath != ""
		if len(all) == 0 || succeeded[own] == c.Past.Succeeded.IsZero() || needsStage && succeeded[stage] != c.Past.Staged || doubted[own] && !c.Past.InDoubt {
			all, succeeded, doubted = append(all, nil), map[journal.Key]bool{stage: needsStage && c.Past.Staged}, map[journal.Key]bool{}
		}
		all[len(all)-1], succeeded[own] = append(all[len(all)-1], c), c.Succeeded
		if last := len(c.RPCs) - 1; last >= 0 && c.Method.Subject != "" {
			doubted[own] = c.RPCs[last].Delivery == policy.Delivery_LOST && !c.RPCs[last].Died
		}
	}
	return all
}

func (v Volume) caseOf(number int, calls []tape.Call) *cases.Case {
	const shownID = 64
	s := sequence{secrets: map[*method.Method][]string{}, places: map[journal.Key]bool{}}
	c := s.next(calls[0])
	for _, later := range calls[1:] {
		c.Then = append(c.Then, s.next(later))
	}
	c.Name = fmt.Sprintf("%d. %s from %s", number, printable.Clip(v.ID, shownID), calls[0].Began.UTC().Format(time.RFC3339))
	c.Driver, c.SeesMounts, c.Listen, c.NodeName = cmp.Or(v.Driver, &policy.Driver{}), v.SeesMounts, v.Listen, v.NodeName
	return c
}
