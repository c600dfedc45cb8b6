package report

import (
	"fmt"
	"strings"
)

// Validation is the outcome of checking a config.
type Validation struct {
	Valid    bool            `json:"valid"`
	File     string          `json:"file,omitempty"`
	Drivers  int             `json:"drivers"`
	Policies int             `json:"policies"`
	Problems []ConfigProblem `json:"problems"`
	Warnings []ConfigProblem `json:"warnings"`
	Notes    []string        `json:"notes"`
	// Profiles are those that the drivers name. Policies does not count what they bring.
	Profiles []string `json:"profiles,omitempty"`
}

// ConfigProblem is a problem or a warning, and where it is.
type ConfigProblem struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
	Key     string `json:"key,omitempty"`
	Message string `json:"message"`
	// Text is all of the above as one line.
	Text string `json:"text"`
}

// Text renders the outcome for a terminal.
func (v Validation) Text() string {
	var p page
	for _, problem := range v.Problems {
		p.line("%s", problem.Text)
	}
	for _, warning := range v.Warnings {
		p.line("warning: %s", warning.Text)
	}
	for _, note := range v.Notes {
		p.line("note: %s", note)
	}
	name := or(v.File, "the command line")
	if !v.Valid {
		p.line("%s has %s", name, count(len(v.Problems), "problem"))
		return p.String()
	}
	parts := []string{count(v.Drivers, "driver")}
	for _, profile := range v.Profiles {
		parts = append(parts, "profile "+profile)
	}
	if v.Policies == 1 {
		parts = append(parts, "1 policy")
	} else if v.Policies > 1 || len(v.Profiles) == 0 {
		parts = append(parts, fmt.Sprintf("%d policies", v.Policies))
	}
	p.line("%s is valid: %s", name, strings.Join(parts, ", "))
	return p.String()
}
