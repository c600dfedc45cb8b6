package policytest

import (
	"fmt"
	"strings"

	"github.com/csiward/csiward/broker/internal/modules/catalog"
	"github.com/csiward/csiward/internal/printable"
)

// Results are those of one file, in its order.
type Results struct {
	Module  string          `json:"module"`
	Runtime catalog.Runtime `json:"runtime"`
	File    string          `json:"file"`
	Passed  int             `json:"passed"`
	Failed  int             `json:"failed"`
	Cases   []Result        `json:"cases"`
	// Verbose has Text show the steps of the cases that passed too.
	Verbose bool `json:"-"`
}

// Result is how one case ended.
type Result struct {
	Name     string    `json:"name"`
	Line     int       `json:"line"`
	Passed   bool      `json:"passed"`
	Failures []Failure `json:"failures"`
	// Transcript is what happened, a line a step.
	Transcript []string `json:"story"`
	// Text is the failures and the steps as a terminal shows them.
	Text string `json:"text"`
}

// Failure is one thing that is not as expected. Some need only What.
type Failure struct {
	What     string `json:"what"`
	Expected string `json:"expected,omitempty"`
	Got      string `json:"got,omitempty"`
}

func (r *Results) count() {
	for i := range r.Cases {
		c := &r.Cases[i]
		if c.Text = c.details(); c.Passed {
			r.Passed++
		} else {
			r.Failed++
		}
	}
}

// lines is text for a terminal, in which each add makes exactly one printable line.
type lines struct{ strings.Builder }

func (l *lines) add(format string, args ...any) {
	l.WriteString(printable.Line(fmt.Sprintf(format, args...)) + "\n")
}

func (r Result) details() string {
	var text lines
	for i, f := range r.Failures {
		if f.Expected == "" {
			text.add("%s", f.What)
			continue
		}
		if i == 0 || r.Failures[i-1].What != f.What {
			text.add("%s:", f.What)
		}
		text.add("  - expected  %s", f.Expected)
		text.add("  + got       %s", f.Got)
	}
	if len(r.Transcript) > 0 {
		text.add("what happens:")
	}
	for _, line := range r.Transcript {
		text.add("  %s", line)
	}
	return text.String()
}

// Text renders the results for a terminal.
func (r Results) Text() string {
	var text lines
	for _, c := range r.Cases {
		if c.Passed {
			text.add("ok    %s", c.Name)
		} else {
			text.add("FAIL  %s (%s:%d)", c.Name, r.File, c.Line)
		}
		if !c.Passed || r.Verbose {
			for line := range strings.Lines(c.Text) {
				text.WriteString("      " + line)
			}
		}
	}
	text.add("%s (%s): %d passed, %d failed", r.Module, r.Runtime, r.Passed, r.Failed)
	return text.String()
}
