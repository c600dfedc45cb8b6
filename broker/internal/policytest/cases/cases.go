// Package cases reads and writes a policy's cases.yaml.
package cases

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// defaultDeadline is what kubelet gives a call.
	defaultDeadline = 2 * time.Minute
	// defaultTimeout is above the broker's, so that a busy machine fails no case.
	defaultTimeout = 5 * time.Second
	// dirVariable stands for the file's folder in the settings.
	dirVariable = "${CASES_DIR}"
)

// Case is a call to a driver, what should come of it, and the calls that follow it.
type Case struct {
	Name string
	Line int
	Load
	Grants []policy.Grant
	Driver *policy.Driver
	// Listen picks one of a config's drivers, and NodeName decides its enforceOn.
	Listen, NodeName string
	// Method is nil if the case expects the policy not to load.
	Method  *method.Method
	Request proto.Message
	// Deadline is the caller's; 0 means none.
	Deadline time.Duration
	Facts    Facts
	Answers  []Answer
	Expect   Expect
	// Watch is what a publish's target holds at each look after the call.
	Watch []*PathState
	// Bypassed names the policies that are bypassed during the call.
	Bypassed []string
	// BypassAll is a bypass that names no policy.
	BypassAll bool

	// Position counts the calls of a sequence from 1. It is 0 for a case of one call.
	Position int
	// The call begins After the one before began, and is made Times, one Every so often.
	After, Every time.Duration
	Times        int64
	// Then are the other calls of a sequence. Only the first call has them.
	Then []*Case

	// sources holds the node that gave each key: the case, or the file.
	sources entries
	node    *yamldoc.Node
}

// Load is all that goes into loading the module.
type Load struct {
	SettingsJSON string
	SeesMounts   bool
	Timeout      time.Duration
}

// Locate places a problem that was found while running the case. Path leads
// from the case to the key.
func (c *Case) Locate(path []string, message string) yamldoc.Problem {
	if len(path) > 0 && c.sources[path[0]] != nil {
		return c.sources[path[0]].Locate(path, message)
	}
	return c.node.Locate(path, message)
}

// Read returns the file's cases, at least one, or an error with every mistake.
func Read(file string) ([]*Case, error) {
	data, err := yamldoc.ReadFile(file)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(file))
	if err != nil {
		return nil, err
	}
	doc := yamldoc.Parse(file, data)
	var all []*Case
	if doc.Root != nil {
		all = readFile(doc.Root, dir)
	}
	if doc.Count() > 0 {
		return nil, yamldoc.Problems(slice.Distinct(doc.Problems())) // A mistake in a shared key is met once for each case.
	}
	return all, nil
}

// sharedKeys may stand at the top of the file, for the cases that lack them. So may call.
func (c *Case) sharedKeys(dir string) []key {
	return []key{
		declare("driver", &c.Driver, driver),
		declare("seesMounts", &c.SeesMounts, form[bool]{flag.read, func(sees bool) *yaml.Node { return csiyaml.Plain(strconv.FormatBool(sees)) }}),
		declare("listen", &c.Listen, text),
		declare("nodeName", &c.NodeName, text),
		declare("settings", &c.SettingsJSON, settings(dir)),
		declare("grants", &c.Grants, listOf(convert(choice("grant", config.GrantNames()...), config.GrantNamed, config.GrantName))),
		declare("timeout", &c.Timeout, duration.checked(func(n *yamldoc.Node, timeout time.Duration) {
			if timeout == 0 {
				n.Problem("leaves a decision no time; write a duration such as 250ms")
			}
		})),
	}
}

// sharedNames also has the keys of a call that may be shared.
func sharedNames() []string { return append(names(new(Case).sharedKeys("")), "call", "deadline") }

// callKeys belong to one call, and so stand inside calls in a sequence. Each may depend on those before it.
func (c *Case) callKeys() []key {
	return []key{
		declare("bypassed", &c.Bypassed, texts),
		declare("bypassAll", &c.BypassAll, flag),
		{name: "request", read: func(n *yamldoc.Node) { csiyaml.Fill(c.Request, n) }, write: func() *yaml.Node {
			return csiyaml.Filled(csiyaml.Write(c.Request, csiyaml.Request(c.Method, nil)))
		}},
		{name: "facts", read: c.readFacts, write: func() *yaml.Node { return writeKeys(c.factKeys()) }},
		declare("answers", &c.Answers, listOf(c.answer())),
		declare("watch", &c.Watch, listOf(pathState).checked(c.checkWatch)),
		{name: "expect", read: c.readExpect, write: func() *yaml.Node { return writeKeys(c.expectKeys()) }},
	}
}

func readFile(root *yamldoc.Node, dir string) []*Case {
	if root.IsList() {
		root.Problem("the file is a list; write cases: on a line above it")
		return nil
	}
	shared := root.Fields(append(sharedNames(), "cases")...)
	if shared["cases"].IsEmpty() {
		cmp.Or(shared["cases"], root).Problem("the file has no cases, so it would test nothing; under cases: list at least one, with a name, a call and expect")
	}
	var all []*Case
	lines := map[string]int{}
	for _, n := range shared["cases"].Items() {
		if !n.IsMapping() {
			n.Problem("is not a case; write a mapping with name, call and expect")
			continue
		}
		c := readCase(n, root, shared, dir)
		if line, taken := lines[c.Name]; taken && c.Name != "" {
			n.Get("name").Problem("%s already names the case on line %d; choose another name", yamldoc.Quote(c.Name), line)
		}
		all, lines[c.Name] = append(all, c), c.Line
	}
	return all
}

func readCase(n, root *yamldoc.Node, shared entries, dir string) *Case {
	c := &Case{
		Line: n.Line(), Load: Load{SeesMounts: true, Timeout: defaultTimeout}, Driver: new(usualDriver), Deadline: defaultDeadline, Times: 1,
		node: n, sources: entries{},
	}
	found := n.Fields(slices.Concat(sharedNames(), names(c.callKeys()), []string{"name", "calls"})...)
	for _, name := range sharedNames() {
		if found[name] == nil && shared[name] != nil {
			found[name], c.sources[name] = shared[name], root
		}
	}
	if name, ok := found["name"].Text(); strings.TrimSpace(name) != "" {
		c.Name = strings.TrimSpace(name)
	} else if ok || found["name"] == nil {
		n.Problem("has no name; add one that says what the case shows")
	}
	readEntries(found, append(c.sharedKeys(dir), c.deadline()))
	switch invalid := found["expect"].Get("invalid"); {
	case found["calls"] != nil:
		c.readSequence(found)
	case invalid != nil:
		c.readInvalid(found, invalid)
	default:
		c.readCall(found)
	}
	return c
}

func (c *Case) deadline() key { return declare("deadline", &c.Deadline, span) }

func (c *Case) readCall(found entries) {
	if found["call"] == nil {
		c.node.Problem("has no call; add one, such as call: NodePublishVolume")
	}
	if c.Method = readMethod(found["call"]); c.Method != nil {
		c.Request = csiyaml.Request(c.Method, nil)
		readEntries(found, c.callKeys())
	}
}

func (c *Case) checkWatch(n *yamldoc.Node, _ []*PathState) {
	if c.Method.Name != policy.NodePublishVolume {
		n.Problem("says what becomes of a published mount; move it to a NodePublishVolume")
	} else if c.Decoded() == nil {
		n.Problem("has no mount to look at, since the request lacks its targetPath, volumeId or volumeCapability; give it those")
	}
}

// Decoded returns the request as the core decodes it, or nil if it lacks a field that the spec requires.
func (c *Case) Decoded() *call.Call {
	body, _ := proto.Marshal(c.Request) // a case's text is UTF-8
	return call.Decode(c.Method, body)
}

func settings(dir string) form[string] {
	return form[string]{func(n *yamldoc.Node) (string, bool) {
		if len(n.Entries()) == 0 {
			return "", false
		}
		quoted, _ := json.Marshal(dir) //nolint:errchkjson // a string always marshals
		return strings.ReplaceAll(n.JSON(), dirVariable, string(quoted[1:len(quoted)-1])), true
	}, text.write}
}

var usualDriver = policy.Driver{Name: "csi.example.com", Version: "1.0.0"}

var driver = optional(usualDriver, func(d *policy.Driver) []key {
	return []key{
		declare("name", &d.Name, text),
		declare("version", &d.Version, text),
		declare("pluginCapabilities", &d.PluginCapabilities, capabilities(policy.GetPluginCapabilities)),
		declare("controllerCapabilities", &d.ControllerCapabilities, capabilities(policy.ControllerGetCapabilities)),
		declare("groupControllerCapabilities", &d.GroupControllerCapabilities, capabilities(policy.GroupControllerGetCapabilities)),
		declare("nodeCapabilities", &d.NodeCapabilities, capabilities(policy.NodeGetCapabilities)),
	}
})

// capabilities are those that the method's reply can name. Others, of a newer spec, are not written.
func capabilities(name string) form[[]string] {
	known := csiyaml.Words(method.Find(name).NewReply().ProtoReflect().Descriptor().Fields().ByName("capabilities").Message())
	return form[[]string]{listOf(choice("capability", known...)).read, func(all []string) *yaml.Node {
		return texts.write(slice.Filter(all, func(word string) bool { return slices.Contains(known, word) }))
	}}
}
