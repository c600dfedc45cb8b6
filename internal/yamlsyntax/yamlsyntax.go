// Package yamlsyntax parses YAML, and explains the library's syntax errors to the person who wrote the file.
package yamlsyntax

import (
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// maxBisect bounds the files in which an error's line is found by parsing again.
const maxBisect = 64 << 10

var (
	libraryError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	tabIndent    = regexp.MustCompile(`^[ -]*\t`)
)

// Documents returns the roots of the documents that are not empty, up to the most wanted.
func Documents(text string, most int) (roots []*yaml.Node, err error) {
	// The library passes on panics that are not its own errors, and a bad file
	// must not end a running broker.
	defer func() {
		if r := recover(); r != nil {
			roots, err = nil, fmt.Errorf("the YAML parser gave up: %v", r)
		}
	}()
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for len(roots) < most {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if root := document.Content[0]; root.Kind != yaml.ScalarNode || root.Tag != "!!null" {
			roots = append(roots, root)
		}
	}
	return roots, nil
}

// Explain turns the library's error for text into a line and a message with a fix.
func Explain(text string, err error) (line int, message string) {
	parts := libraryError.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	lines := strings.SplitAfter(text, "\n")
	// The library names where the enclosing block began, the line before that,
	// or no line. The mistake is on the first line with which the error appears.
	if len(text) <= maxBisect {
		whole := errorOf(lines)
		line = 1 + sort.Search(len(lines), func(i int) bool { return errorOf(lines[:i+1]) == whole })
	}
	line = min(max(line, 1), len(lines))
	// A line that is not YAML is read as text, and only the next one fails.
	for _, suspect := range []int{line, max(line-1, 1)} {
		if message := pasted(lines[suspect-1]); message != "" {
			return suspect, message
		}
	}
	return line, advise(parts[2], lines[line-1])
}

// pasted names what came into the line from another kind of text, if anything.
func pasted(line string) string {
	switch start := strings.TrimSpace(line); {
	case strings.HasPrefix(start, "#"):
	case strings.Contains(line, "\u00a0"):
		return "the line holds a no-break space, as text copied from a web page does; type ordinary spaces"
	case strings.HasPrefix(start, "```"):
		return "this is a Markdown code fence; remove it and the one that closes it"
	case strings.HasPrefix(start, "//"):
		return "// does not start a comment in YAML; use #"
	}
	return ""
}

// errorOf adds a line on top, since for a block that begins on the first line
// the library names the last, which differs as lines are added.
func errorOf(lines []string) string {
	_, err := Documents("\n"+strings.Join(lines, ""), math.MaxInt)
	return fmt.Sprint(err)
}

func advise(cause, line string) string {
	has := func(part string) bool { return strings.Contains(cause, part) }
	fix := "check the indentation here, and put a value that holds \": \" or starts with a symbol in quotes"
	switch {
	case has("max depth"):
		return "values are nested thousands deep; flatten them"
	case tabIndent.MatchString(line) || has("tab character"):
		return "a tab is used for indentation, which YAML forbids; indent with spaces"
	case has("unknown anchor"), has("alphabetic or numeric"):
		return "* starts an alias, and no anchor has this name; put a wildcard in quotes, as in \"*-prod\", or define the &anchor above"
	case has("unknown escape"), has("hexdecimal"):
		fix = "put a value that holds \\ in single quotes"
	case has("end of stream"), has("document indicator"):
		fix = "close the quote that opens here"
	case has("',' or"), has("node content"):
		fix = "close each [ and {, put commas between their items, and put a value with a symbol in quotes"
	case has("mapping values"):
		fix = "check the indentation here and that the line above is key: value, and put a value that holds \": \" in quotes"
	case has("expected ':'"):
		fix = "write key: value, with a space after the colon"
	}
	return fmt.Sprintf("not valid YAML: %.160s; %s", cause, fix)
}
