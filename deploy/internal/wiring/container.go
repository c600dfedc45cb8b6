package wiring

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/csiward/csiward/deploy/internal/yamledit"
)

var (
	scriptWord   = regexp.MustCompile(`[^\s;&|"'\\<>]+`)
	shellOption  = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
	shell        = regexp.MustCompile(`(^|/)(a|ba|da|z)?sh$`)
	podVariable  = regexp.MustCompile(`\$\$|\$\(([\w.-]+)\)`)
	anyVariable  = regexp.MustCompile(`\$\$|\$\(([\w.-]+)\)|\$\{(\w+)\}|\$(\w+)`)
	assignment   = regexp.MustCompile(`(?:^|[\s;])(\w+)=`)
	unixScheme   = regexp.MustCompile(`^(?i:unix):/*`)
	probeEntries = []string{"livenessProbe", "readinessProbe", "startupProbe"}
)

// maxValue limits an expanded value, since nested variables can grow exponentially. No socket path is near it.
const maxValue = 4096

// container is a container that runs for the pod's whole life.
type container struct {
	node *yamledit.Node
	name string
	// isInit is set for an init container that keeps running.
	isInit bool
	// isNamedDriver is set if the user says that it is the driver.
	isNamedDriver bool
	env           map[string]value
	// words are its command line, with a shell's script taken apart.
	words []value
}

// value is a word with its variables expanded.
type value struct {
	text string
	// unknown is set if a variable's value is not in the manifest.
	unknown bool
	// last is where its last characters are written.
	last textOffset
}

// textOffset is an offset in a scalar.
type textOffset struct {
	node *yamledit.Node
	end  int
}

func readContainer(node *yamledit.Node, isInit bool) *container {
	c := &container{node: node, name: node.Text("name"), isInit: isInit, env: map[string]value{}}
	for _, variable := range node.Items("env") {
		v := value{unknown: variable.Get("valueFrom").Is(yamledit.Mapping)}
		if written := variable.Get("value"); variable.Text("value") != "" {
			v = c.expand(written, 0, len(written.Value), podVariable, nil)
		}
		c.env[variable.Text("name")] = v
	}
	c.words = c.split(slices.Concat(node.Items("command"), node.Items("args")))
	return c
}

func (c *container) split(line []*yamledit.Node) (words []value) {
	inShell, script := false, false
	for i, arg := range line {
		if !script {
			words = append(words, c.expand(arg, 0, len(arg.Value), podVariable, nil))
			// The shell may be the image's entrypoint.
			script = (inShell || i == 0) && shellOption.MatchString(arg.Value)
			inShell = inShell || shell.MatchString(arg.Value)
			continue
		}
		assigned := map[string]bool{}
		for _, found := range assignment.FindAllStringSubmatch(arg.Value, -1) {
			assigned[found[1]] = true
		}
		for _, at := range scriptWord.FindAllStringIndex(arg.Value, -1) {
			words = append(words, c.expand(arg, at[0], at[1], anyVariable, assigned))
		}
		script = false
	}
	return words
}

// expand reads part of a scalar. A variable that a script assigns is unknown.
func (c *container) expand(node *yamledit.Node, from, to int, variables *regexp.Regexp, assigned map[string]bool) value {
	v := value{last: textOffset{node, to}}
	written, at := node.Value[from:to], 0
	for _, found := range variables.FindAllStringIndex(written, -1) {
		reference := written[found[0]:found[1]]
		name := strings.Trim(reference, "$(){}")
		set, ok := c.env[name]
		if reference == "$$" || !ok || assigned[name] && reference[1] != '(' || len(v.text) > maxValue {
			set = value{text: reference, unknown: true}
		}
		v.text, v.unknown, at = v.text+written[at:found[0]]+set.text, v.unknown || set.unknown, found[1]
		if at == len(written) {
			v.last = set.last
		}
		if len(v.text) > maxValue {
			return value{text: v.text[:maxValue], unknown: true}
		}
	}
	v.text += written[at:]
	return v
}

// flag returns each value of a flag, given with one dash or two, with = or without.
func flag(words []value, name string) (values []value) {
	for i, w := range words {
		given, text, _ := strings.Cut(w.text, "=")
		switch {
		case given != "-"+name && given != "--"+name:
		case text != "" || w.unknown:
			w.text = text
			values = append(values, w)
		case i+1 < len(words):
			values = append(values, words[i+1])
		}
	}
	return values
}

// flagValues returns a flag's values on the command line and in the probes.
func (c *container) flagValues(name string) []value {
	values := flag(c.words, name)
	for _, probe := range probeEntries {
		values = append(values, flag(c.split(c.node.Items(probe, "exec", "command")), name)...)
	}
	return values
}

func (c *container) has(name string) bool {
	return slices.ContainsFunc(c.words, func(w value) bool {
		return strings.HasPrefix(w.text, "-") && strings.HasPrefix(strings.TrimLeft(w.text, "-"), name)
	})
}

// overridesModes reports whether the container keeps DAC_OVERRIDE, which a runtime gives by default.
func (c *container) overridesModes() bool {
	return !slices.ContainsFunc(c.node.Items("securityContext", "capabilities", "drop"), func(name *yamledit.Node) bool {
		return strings.EqualFold(name.Value, "ALL") || strings.EqualFold(name.Value, "DAC_OVERRIDE")
	})
}

func (c *container) isPrivileged() bool { return IsTrue(c.node.Text("securityContext", "privileged")) }

// image is the last part of the image's name, without tag or digest.
func (c *container) image() string {
	name, _, _ := strings.Cut(c.node.Text("image"), "@")
	name, _, _ = strings.Cut(path.Base(name), ":")
	return name
}

// filePath reads an address as drivers do: unix://csi/csi.sock is /csi/csi.sock.
// It is empty for anything but an absolute path that is known.
func (v value) filePath() string {
	if name := unixScheme.ReplaceAllString(v.text, "/"); path.IsAbs(name) && !v.unknown {
		return path.Clean(name)
	}
	return ""
}
