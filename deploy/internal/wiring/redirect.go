package wiring

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/csiward/csiward/deploy/internal/yamledit"
)

// absent stands in Redirection.NoArgs for a container without the key.
const absent = "absent"

// Redirection is what Restore needs to know of Redirect. It is kept in the workload's annotation.
type Redirection struct {
	// Callers were pointed at the front socket, and Defaulted were given a flag for that.
	Callers   []string `json:"callers"`
	Defaulted []string `json:"defaulted,omitempty"`
	// NoArgs has those that were given args for the flag: "absent", or how their null was written.
	NoArgs map[string]string `json:"noArgs,omitempty"`
}

// Redirect points the callers and the registration at the front socket, and adds that to r.
// Hooks stay as they are: one that deletes the driver's socket is still needed.
func (w *Wiring) Redirect(r *Redirection) {
	// From the end, so that a change leaves the other offsets right.
	slices.SortStableFunc(w.moves, func(a, b textOffset) int { return cmp.Compare(b.end, a.end) })
	for _, at := range w.moves {
		text := at.node.Value
		at.node.SetText(strings.TrimSuffix(text[:at.end], path.Base(w.Socket.Path)) + w.Front + text[at.end:])
	}
	for _, name := range w.Callers {
		r.Callers = withName(r.Callers, name)
	}
	for _, c := range w.defaulted {
		r.Defaulted = withName(r.Defaulted, c.name)
		if args := c.node.Get("args"); !args.Is(yamledit.List) {
			if r.NoArgs == nil {
				r.NoArgs = map[string]string{}
			}
			if r.NoArgs[c.name] = absent; args != nil {
				r.NoArgs[c.name] = args.Value
			}
			c.node.Set("args", &yamledit.Node{Kind: yamledit.List})
		}
		c.node.Get("args").Append(yamledit.String(addedFlag(w.Front)))
	}
}

func withName(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

func addedFlag(front string) string {
	return "--" + addressFlag + "=" + path.Join(path.Dir(defaultAddress), front)
}

// Restore undoes Redirect, also where containers were since added or reordered.
func (r Redirection) Restore(containers []*yamledit.Node, socket, front string) {
	for _, c := range containers {
		for _, arg := range c.Items("args") {
			if arg.Value == addedFlag(front) && slices.Contains(r.Defaulted, c.Text("name")) {
				c.Get("args").Remove(arg)
			}
		}
		switch was, given := r.NoArgs[c.Text("name")]; {
		case !given || c.Get("args") == nil || len(c.Items("args")) > 0:
		case yamledit.SpellsNull(was):
			c.Get("args").Become(yamledit.Null(was))
		default:
			c.Remove(c.Get("args"))
		}
		c.Scalars(func(n *yamledit.Node) {
			if strings.Contains(n.Value, front) {
				n.SetText(strings.ReplaceAll(n.Value, front, socket))
			}
		})
	}
}

// ReadPassing works out which callers of a pod pass its sidecar by. They are the result's Callers, and its Redirect
// points them at the broker. Nothing else in the result is set. The sidecar sees the driver's socket at socketPath,
// frontName is the file name of its own, and driver the container that the user named, if any.
func ReadPassing(spec, sidecar *yamledit.Node, socketPath, frontName, driver string) (*Wiring, error) {
	p, own := readPod(spec, []string{driver}), readContainer(sidecar, false)
	socket, found := p.locate(own, socketPath)
	if !found {
		return nil, errors.New("the sidecar has lost the volume with the driver's socket")
	}
	front, _ := p.locate(own, path.Join(path.Dir(socketPath), frontName))
	w := &Wiring{Socket: socket, Front: frontName, served: &front}
	for _, c := range p.containers {
		if c.node == own.node || !c.isCaller() {
			continue
		}
		if err := w.addCaller(p, c); err != nil {
			return nil, fmt.Errorf("container %q %w", c.name, err)
		}
	}
	return w, nil
}
