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

	"github.com/csiward/csiward/broker/internal/csiyaml"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/yamldoc"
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

// Case is one call to a driver that has one policy, and what should come of it.
type Case struct {
	Name string
	Line int
	Load
	Grants []policy.Grant
	Driver *policy.Driver
	// Method is nil if the case expects the policy not to load.
	Method  *method.Method
	Request proto.Message
	// Deadline is the caller's; 0 means none.
	Deadline time.Duration
	Facts    Facts
	Answers  []Answer
	Expect   Expect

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
	return []string{"settings", "grants", "seesMounts", "timeout", "driver", "call", "deadline"}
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
	c := &Case{Line: n.Line(), node: n, sources: map[string]*yamldoc.Node{}}
	keys := n.Fields(append(sharedKeys(), "name", "request", "facts", "answers", "expect")...)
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
	if invalid := keys["expect"].Get("invalid"); invalid != nil {
		c.Expect = readInvalid(keys, invalid)
		return c
	}
	if keys["call"] == nil {
		n.Problem("has no call; add one, such as call: NodePublishVolume")
	}
	if c.Method = readMethod(keys["call"]); c.Method == nil {
		return c
	}
	c.Request = csiyaml.Request(c.Method, nil)
	csiyaml.Fill(c.Request, keys["request"])
	c.Facts = c.readFacts(keys["facts"])
	for _, item := range keys["answers"].Items() {
		c.Answers = append(c.Answers, c.readAnswer(item))
	}
	c.Expect = c.readExpect(keys["expect"])
	return c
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
		if word, ok := item.Word("grant", "secrets", "succeed", "nodeId"); ok {
			grants = append(grants, map[string]policy.Grant{"secrets": policy.Grant_SECRETS, "succeed": policy.Grant_SUCCEED, "nodeId": policy.Grant_NODE_ID}[word])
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
