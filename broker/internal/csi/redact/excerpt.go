package redact

import "strings"

// keptEnd is how much is kept of each end of a long text, in bytes.
const keptEnd = 32 << 10

// excerpt is the part of a text that is kept, with marks on the bytes to mask.
// Marking first and masking once keeps overlapping secrets from showing each other's ends.
type excerpt struct {
	text string
	// from is the excerpt's place in text.
	from   int
	hidden []bool
}

// excerptsOf returns all of a short text, and the two ends of a long one.
// Inlined, its marks would take 64 KiB of the stack of every call, with an error or not.
//
//go:noinline
func excerptsOf(text string) []excerpt {
	if len(text) <= 2*keptEnd {
		return []excerpt{{text, 0, make([]bool, len(text))}}
	}
	return []excerpt{{text, 0, make([]bool, keptEnd)}, {text, len(text) - keptEnd, make([]bool, keptEnd)}}
}

// hide marks a range of the whole text, as far as it lies in the excerpt.
func (e excerpt) hide(start, end int) {
	for i := max(start-e.from, 0); i < min(end-e.from, len(e.hidden)); i++ {
		e.hidden[i] = true
	}
}

// hideAll marks each occurrence of a secret, also one that lies across the cut.
func (e excerpt) hideAll(secret string) {
	searched := e.text[:min(e.from+len(e.hidden)+len(secret), len(e.text))]
	for from := max(e.from-len(secret), 0); secret != ""; {
		at := strings.Index(searched[from:], secret)
		if at < 0 {
			return
		}
		start := from + at
		end := start + len(secret)
		if from = start + 1; len(secret) >= shortSecret {
			// Of the occurrences that overlap this one, only the last adds anything.
			from = start + max(strings.LastIndex(searched[start:min(end+len(secret), len(searched))], secret), 1)
		} else if inWord(e.text, start-1) || inWord(e.text, end) {
			continue
		}
		e.hide(start, end)
	}
}

func (e excerpt) masked() string {
	var out strings.Builder
	for i, hidden := range e.hidden {
		if !hidden {
			out.WriteByte(e.text[e.from+i])
		} else if i == 0 || !e.hidden[i-1] {
			out.WriteString(Mask)
		}
	}
	return out.String()
}
