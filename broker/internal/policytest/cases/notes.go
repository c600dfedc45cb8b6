package cases

import (
	"cmp"
	"slices"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/plugins/policy"
)

// Notes are all that one policy keeps.
type Notes struct {
	// Policy is empty for every policy of the case, of which there is usually one.
	Policy string
	Notes  []*Note
}

// Note is one note, as the change that sets it. A KeepMs of 0 is the default, or in Expect any.
type Note struct {
	policy.NoteChange
	// Age is how long ago it was set.
	Age time.Duration
	// Elsewhere is set for a summed note of another volume than the call's.
	Elsewhere bool
}

func (n *Note) keys() []key {
	return []key{
		declare("key", &n.Key, text), declare("text", &n.Text, text), declare("number", &n.Number, number),
		declare("summed", &n.Summed, flag), declare("shared", &n.Shared, flag),
		declare("age", &n.Age, duration), declare("keep", &n.KeepMs, millis), declare("elsewhere", &n.Elsewhere, flag),
	}
}

// notes is a list of notes without the keys named, or a mapping from policies' names to such lists.
func notes(without ...string) form[[]Notes] {
	list := statedList(optional(Note{}, func(n *Note) []key {
		return slices.DeleteFunc(n.keys(), func(k key) bool { return slices.Contains(without, k.name) })
	}).onOneLine().checked(checkNote))
	return form[[]Notes]{func(n *yamldoc.Node) (all []Notes, _ bool) {
		if !n.IsMapping() || n.Get("key").IsScalar() {
			own, ok := list.read(n)
			return []Notes{{Notes: own}}, ok
		}
		if n.IsEmpty() {
			n.Problem("names no policy; write [] for no notes, or remove it")
		}
		for _, entry := range n.Entries() {
			own, _ := list.read(entry)
			all = append(all, Notes{entry.Key(), own})
		}
		return all, true
	}, func(all []Notes) *yaml.Node {
		n := csiyaml.Mapping()
		for _, of := range all {
			csiyaml.Set(n, of.Policy, cmp.Or(list.write(of.Notes), csiyaml.List()))
		}
		return csiyaml.Filled(n)
	}}
}

func checkNote(n *yamldoc.Node, note *Note) {
	switch note.Summed = note.Summed || note.Elsewhere; {
	case note.Key == "":
		n.Problem("has no key; write a note as in {key: failures, number: 2}")
	case note.Summed && (note.Shared || note.Number < 0):
		n.Problem("a summed note is a volume's, and is not negative; remove shared, or change the number")
	}
}
