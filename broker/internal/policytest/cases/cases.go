// Package cases reads a policy's cases.yaml.
package cases

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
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
	Times        int
	// Then are the other calls of a sequence. Only the first call has them.
	Then []*Case

	// sources holds the node that gave each key: the case, or the file.
	sources map[string]*yamldoc.Node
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
	if problems, ok := doc.Err().(yamldoc.Problems); ok { //nolint:errorlint // it is never wrapped
		// A mistake in a shared key is met once for each case.
		return nil, distinct(problems)
	}
	return all, nil
}

func distinct(problems yamldoc.Problems) yamldoc.Problems {
	var kept yamldoc.Problems
	for _, p := range problems {
		if !slices.Contains(kept, p) {
			kept = append(kept, p)
		}
	}
	return kept
}

// sharedKeys may stand at the top of the file, for the cases that lack them.
func sharedKeys() []string {
	return []string{"settings", "grants", "seesMounts", "timeout", "driver", "listen", "nodeName", "call", "deadline"}
}

func readFile(root *yamldoc.Node, dir string) []*Case {
	if root.IsList() {
		root.Problem("the file is a list; write cases: on a line above it")
		return nil
	}
	shared := root.Fields(append(sharedKeys(), "cases")...)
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

func readCase(n, root *yamldoc.Node, shared map[string]*yamldoc.Node, dir string) *Case {
	c := &Case{Line: n.Line(), Times: 1, node: n, sources: map[string]*yamldoc.Node{}}
	keys := n.Fields(slices.Concat(sharedKeys(), callKeys(), []string{"name", "calls"})...)
	for _, key := range sharedKeys() {
		if keys[key] == nil && shared[key] != nil {
			keys[key], c.sources[key] = shared[key], root
		}
	}
	if name, ok := keys["name"].Text(); strings.TrimSpace(name) != "" {
		c.Name = strings.TrimSpace(name)
	} else if ok || keys["name"] == nil {
		n.Problem("has no name; add one that says what the case shows")
	}
	c.Load = readLoad(keys, dir)
	c.Grants, c.Driver = readGrants(keys["grants"]), readDriver(keys["driver"])
	c.Deadline = durationOr(keys["deadline"], defaultDeadline)
	c.Listen, c.NodeName = textOr(keys["listen"], ""), textOr(keys["nodeName"], "")
	switch invalid := keys["expect"].Get("invalid"); {
	case keys["calls"] != nil:
		c.readSequence(keys)
	case invalid != nil:
		c.Expect = readInvalid(keys, invalid)
	default:
		c.readCall(keys)
	}
	return c
}

func (c *Case) readCall(keys map[string]*yamldoc.Node) {
	if keys["call"] == nil {
		c.node.Problem("has no call; add one, such as call: NodePublishVolume")
	}
	if c.Method = readMethod(keys["call"]); c.Method == nil {
		return
	}
	c.Request = csiyaml.Request(c.Method, nil)
	csiyaml.Fill(c.Request, keys["request"])
	c.Facts = c.readFacts(keys["facts"])
	for _, item := range keys["answers"].Items() {
		c.Answers = append(c.Answers, c.readAnswer(item))
	}
	for _, item := range keys["watch"].Items() {
		c.Watch = append(c.Watch, readPathState(item))
	}
	if keys["watch"] != nil && c.Method.Name != policy.NodePublishVolume {
		keys["watch"].Problem("says what becomes of a published mount; move it to a NodePublishVolume")
	} else if body, _ := proto.Marshal(c.Request); keys["watch"] != nil && call.Decode(c.Method, body) == nil {
		keys["watch"].Problem("has no mount to look at, since the request lacks its targetPath, volumeId or volumeCapability; give it those")
	}
	c.Bypassed, c.BypassAll = texts(keys["bypassed"]), boolOr(keys["bypassAll"], false)
	if keys["expect"] != nil || c.Position == 0 {
		c.Expect = c.readExpect(keys["expect"])
	}
}

func readLoad(keys map[string]*yamldoc.Node, dir string) Load {
	l := Load{SeesMounts: boolOr(keys["seesMounts"], true), Timeout: durationOr(keys["timeout"], defaultTimeout)}
	if l.Timeout == 0 {
		keys["timeout"].Problem("leaves a decision no time; write a duration such as 250ms")
	}
	if len(keys["settings"].Entries()) > 0 {
		quoted, _ := json.Marshal(dir) //nolint:errchkjson // a string always marshals
		l.SettingsJSON = strings.ReplaceAll(keys["settings"].JSON(), dirVariable, string(quoted[1:len(quoted)-1]))
	}
	return l
}

func readGrants(n *yamldoc.Node) []policy.Grant {
	var grants []policy.Grant
	for _, item := range n.Items() {
		if word, ok := item.Word("grant", config.GrantNames()...); ok {
			grants = append(grants, config.GrantNamed(word))
		}
	}
	return grants
}

func readDriver(n *yamldoc.Node) *policy.Driver {
	keys := n.Fields("name", "version", "pluginCapabilities", "controllerCapabilities", "groupControllerCapabilities", "nodeCapabilities")
	capabilities := func(key, call string) []string {
		reply := method.Find(call).NewReply().ProtoReflect().Descriptor()
		return words(keys[key], "capability", csiyaml.Words(reply.Fields().ByName("capabilities").Message())...)
	}
	return &policy.Driver{
		Name: textOr(keys["name"], "csi.example.com"), Version: textOr(keys["version"], "1.0.0"),
		PluginCapabilities:          capabilities("pluginCapabilities", policy.GetPluginCapabilities),
		ControllerCapabilities:      capabilities("controllerCapabilities", policy.ControllerGetCapabilities),
		GroupControllerCapabilities: capabilities("groupControllerCapabilities", policy.GroupControllerGetCapabilities),
		NodeCapabilities:            capabilities("nodeCapabilities", policy.NodeGetCapabilities),
	}
}
