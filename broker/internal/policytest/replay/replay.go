// Package replay writes the calls on a tape as a cases file that expects what happened.
package replay

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	y "github.com/csiward/csiward/broker/internal/policytest/csiyaml"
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
			c := v.writeCase(len(all)+1, calls)
			if i == 0 && v.Missing > 0 {
				c.HeadComment = fmt.Sprintf("Calls of this volume that are no longer remembered: %d", v.Missing)
			}
			all = append(all, c)
		}
	}
	file := y.Mapping()
	y.Set(file, "cases", y.List(all...))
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

func (v Volume) writeCase(number int, calls []tape.Call) *yaml.Node {
	const shownID = 64
	c := y.Mapping()
	y.Set(c, "name", y.Text(fmt.Sprintf("%d. %s from %s", number, printable.Clip(v.ID, shownID), calls[0].Began.UTC().Format(time.RFC3339))))
	y.Set(c, "driver", writeDriver(v.Driver))
	y.Set(c, "seesMounts", y.Plain(strconv.FormatBool(v.SeesMounts)))
	y.Set(c, "listen", text(v.Listen))
	y.Set(c, "nodeName", text(v.NodeName))
	s := sequence{secrets: map[*method.Method][]string{}, places: map[journal.Key]bool{}}
	var written []*yaml.Node
	for _, call := range calls {
		written = append(written, s.writeCall(call))
	}
	y.Set(c, "calls", y.List(written...))
	return c
}

func writeDriver(d *policy.Driver) *yaml.Node {
	n := y.Mapping()
	y.Set(n, "name", text(d.GetName()))
	y.Set(n, "version", text(d.GetVersion()))
	capabilities := func(key, call string, names []string) {
		known := y.Words(method.Find(call).NewReply().ProtoReflect().Descriptor().Fields().ByName("capabilities").Message())
		y.Set(n, key, texts(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(known, name) })))
	}
	capabilities("pluginCapabilities", policy.GetPluginCapabilities, d.GetPluginCapabilities())
	capabilities("controllerCapabilities", policy.ControllerGetCapabilities, d.GetControllerCapabilities())
	capabilities("groupControllerCapabilities", policy.GroupControllerGetCapabilities, d.GetGroupControllerCapabilities())
	capabilities("nodeCapabilities", policy.NodeGetCapabilities, d.GetNodeCapabilities())
	return n
}

// These return nil for a zero value, which csiyaml.Set leaves out.

func text(value string) *yaml.Node {
	if value == "" {
		return nil
	}
	return y.Text(strings.ToValidUTF8(value, "\uFFFD"))
}

func texts(values []string) *yaml.Node {
	if len(values) == 0 {
		return nil
	}
	return listOf(values, func(value string) *yaml.Node { return y.Text(strings.ToValidUTF8(value, "\uFFFD")) })
}

func flag(set bool) *yaml.Node {
	if !set {
		return nil
	}
	return y.Plain("true")
}

func number(n int64) *yaml.Node {
	if n == 0 {
		return nil
	}
	return y.Plain(strconv.FormatInt(n, 10))
}

func duration(d time.Duration) *yaml.Node {
	if d = d.Round(time.Millisecond); d <= 0 {
		return nil
	}
	return y.Plain(d.String())
}

func filled(mapping *yaml.Node) *yaml.Node {
	if len(mapping.Content) == 0 {
		return nil
	}
	return mapping
}

func listOf[T any](items []T, write func(T) *yaml.Node) *yaml.Node {
	nodes := make([]*yaml.Node, len(items))
	for i, item := range items {
		nodes[i] = write(item)
	}
	return y.List(nodes...)
}

func oneLine(n *yaml.Node) *yaml.Node {
	n.Style = yaml.FlowStyle
	return n
}
