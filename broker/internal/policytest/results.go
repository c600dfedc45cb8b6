package policytest

import (
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/internal/page"
)

// Results are those of one file, in its order.
type Results struct {
	Module  string          `json:"module"`
	Runtime modules.Runtime `json:"runtime"`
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

func (r Result) details() string {
	var text page.Page
	for i, f := range r.Failures {
		if f.Expected == "" {
			text.Line("%s", f.What)
			continue
		}
		if i == 0 || r.Failures[i-1].What != f.What {
			text.Line("%s:", f.What)
		}
		text.Line("  - expected  %s", f.Expected)
		text.Line("  + got       %s", f.Got)
	}
	if len(r.Transcript) > 0 {
		text.Line("what happens:")
	}
	text.Lines("  ", r.Transcript)
	return text.String()
}

// OK reports whether every case has passed.
func (r Results) OK() bool { return r.Failed == 0 }

// Text renders the results for a terminal.
func (r Results) Text() string {
	var text page.Page
	for _, c := range r.Cases {
		if c.Passed {
			text.Line("ok    %s", c.Name)
		} else {
			text.Line("FAIL  %s (%s:%d)", c.Name, r.File, c.Line)
		}
		if !c.Passed || r.Verbose {
			text.Indent("      ", c.Text)
		}
	}
	text.Line("%s (%s): %d passed, %d failed", r.Module, r.Runtime, r.Passed, r.Failed)
	return text.String()
}
