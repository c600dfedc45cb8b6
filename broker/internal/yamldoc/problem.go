package yamldoc

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Problem is one mistake. That of a flag has only the flag as Key, and a Message.
type Problem struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// Key is the path to the value, such as drivers[0].listen.
	Key string `json:"key,omitempty"`
	// Message gives the cause and the fix.
	Message string `json:"message"`
}

// String returns "file:line: key: message" as one line that is safe to print,
// whatever the fields hold.
func (p Problem) String() string {
	place := p.File
	if place != "" && p.Line > 0 {
		place += ":" + strconv.Itoa(p.Line)
	}
	parts := slices.DeleteFunc([]string{place, p.Key, p.Message}, func(part string) bool { return part == "" })
	return printable(strings.Join(parts, ": "))
}

// Problems is an error with one line for each problem.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Quote returns a user's text for a message: in quotes, with all that is not
// printable escaped, and cut short if it is very long.
func Quote(text string) string { return strconv.Quote(clip(text)) }

func clip(text string) string {
	const most = 160
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

func printable(text string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, string(utf8.RuneError)) {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
