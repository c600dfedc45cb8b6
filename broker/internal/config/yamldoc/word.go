package yamldoc

import (
	"strings"
	"unicode"

	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/internal/slice"
)

// Fold drops what differs between spellings of one word: letter case, spaces, _ and -.
func Fold(word string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return unicode.ToLower(r)
	}, word)
}

func find(word string, valid []string) (string, bool) {
	word = Fold(word)
	found := slice.Find(valid, func(candidate string) bool { return Fold(candidate) == word })
	return found, found != ""
}

// Unknown returns the message for a misspelling: the cause, the word, and the nearest valid word
// or, if none is near and they are few, all of them.
func Unknown(cause, word string, valid []string) string {
	const few = 20
	cause += " " + Quote(word)
	switch nearest, near := Nearest(word, valid); {
	case len(valid) == 0:
		return cause + "; remove it"
	case near:
		return cause + "; did you mean " + Quote(nearest) + "?"
	case len(valid) <= few:
		return cause + "; use one of " + strings.Join(valid, ", ")
	default:
		return cause + "; the nearest valid word is " + Quote(nearest)
	}
}

// Explain is [Unknown] for a module's problem, which is a misspelling only if it has a word or valid ones.
func Explain(message, word string, valid []string) string {
	if word == "" && len(valid) == 0 {
		return message
	}
	return Unknown(message, word, valid)
}

// Nearest returns the valid word that differs least from word, and whether it
// is near enough to be what was meant.
func Nearest(word string, valid []string) (nearest string, near bool) {
	word = Fold(printable.Clip(word, maxWord))
	least := 0
	for i, candidate := range valid {
		folded := Fold(printable.Clip(candidate, maxWord))
		d := distance(word, folded)
		isNear := d <= max(1, min(len(word), len(folded))/3) || shareStem(word, folded)
		if i == 0 || isNear && !near || isNear == near && d < least {
			nearest, near, least = candidate, isNear, d
		}
	}
	return nearest, near
}

// shareStem reports whether one word holds the other, or starts with all but its last letter.
func shareStem(a, b string) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	return len(a) >= 3 && strings.Contains(b, a) || len(a) >= 5 && strings.HasPrefix(b, a[:len(a)-1])
}

// distance counts the bytes to add, drop, change or swap to make a into b.
func distance(a, b string) int {
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := range len(a) {
		row[0] = i + 1
		for j := range len(b) {
			change := last[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, last[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
		older, last, row = last, row, older
	}
	return last[len(b)]
}
