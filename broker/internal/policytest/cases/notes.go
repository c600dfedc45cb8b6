package cases

import (
	"time"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/plugins/policy"
)

// Notes are all that one policy keeps.
type Notes struct {
	// Policy is empty for every policy of the case, of which there is usually one.
	Policy string
	Notes  []Note
}

// Note is one note, as the change that sets it. A KeepMs of 0 is the default, or in Expect any.
type Note struct {
	*policy.NoteChange
	// Age is how long ago it was set.
	Age time.Duration
	// Elsewhere is set for a summed note of another volume than the call's.
	Elsewhere bool
}

// readNotes reads a list of notes, or a mapping from policies' names to such lists.
func readNotes(n *yamldoc.Node, extraKeys ...string) []Notes {
	read := func(n *yamldoc.Node) Note { return readNote(n, extraKeys) }
	switch {
	case n == nil:
		return nil
	case !n.IsMapping(), n.Get("key").IsScalar():
		return []Notes{{Notes: readList(n, read)}}
	case n.IsEmpty():
		n.Problem("names no policy; write [] for no notes, or remove it")
	}
	var all []Notes
	for _, entry := range n.Entries() {
		all = append(all, Notes{entry.Key(), readList(entry, read)})
	}
	return all
}

func readNote(n *yamldoc.Node, extraKeys []string) Note {
	keys := n.Fields(append([]string{"key", "text", "number", "shared", "summed", "keep"}, extraKeys...)...)
	note := Note{Age: durationOr(keys["age"], 0), Elsewhere: boolOr(keys["elsewhere"], false), NoteChange: &policy.NoteChange{
		Key: textOr(keys["key"], ""), Text: textOr(keys["text"], ""), Shared: boolOr(keys["shared"], false), KeepMs: durationOr(keys["keep"], 0).Milliseconds(),
	}}
	note.Number, _ = keys["number"].Int()
	note.Summed = boolOr(keys["summed"], false) || note.Elsewhere
	switch {
	case note.Key == "":
		n.Problem("has no key; write a note as in {key: failures, number: 2}")
	case note.Summed && (note.Shared || note.Number < 0):
		n.Problem("a summed note is a volume's, and is not negative; remove shared, or change the number")
	}
	return note
}

// Decision is an expected decision's action, and who makes it if the case says.
type Decision struct{ Policy, Action string }

// decisionOf reads an action, or a mapping from a policy's name to one.
func decisionOf(action func(*yamldoc.Node) string) func(*yamldoc.Node) Decision {
	return func(n *yamldoc.Node) Decision {
		if n.IsMapping() && len(n.Entries()) == 1 {
			return Decision{n.Entries()[0].Key(), action(n.Entries()[0])}
		}
		return Decision{Action: action(n)}
	}
}
