package report

// Validation is the outcome of checking a config.
type Validation struct {
	Valid    bool      `json:"valid"`
	File     string    `json:"file,omitempty"`
	Drivers  int       `json:"drivers"`
	Policies int       `json:"policies"`
	Problems []Finding `json:"problems"`
	Warnings []Finding `json:"warnings"`
	Notes    []string  `json:"notes"`
}

// Finding is a problem or a warning, and where it is.
type Finding struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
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
	switch {
	case !v.Valid:
		p.line("%s has %s", name, count(len(v.Problems), "problem"))
	case v.Policies == 1:
		p.line("%s is valid: %s, 1 policy", name, count(v.Drivers, "driver"))
	default:
		p.line("%s is valid: %s, %d policies", name, count(v.Drivers, "driver"), v.Policies)
	}
	return p.String()
}
