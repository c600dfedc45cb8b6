package policy

import (
	"strconv"
	"strings"
)

// Final reports whether a caller takes this error to mean that nothing is left
// to clean up. After a final error kubelet sends no unpublish or unstage.
func (x Code) Final() bool {
	switch x {
	case Code_OK, Code_CANCELLED, Code_DEADLINE_EXCEEDED, Code_UNAVAILABLE, Code_RESOURCE_EXHAUSTED, Code_ABORTED:
		return false
	default:
		return true
	}
}

// ParseCode reads a code in any usual spelling: NotFound, NOT_FOUND,
// not-found or 5.
func ParseCode(text string) (Code, bool) {
	if n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32); err == nil {
		_, known := Code_name[int32(n)]
		return Code(n), known
	}
	word := fold(text)
	if word == "canceled" {
		return Code_CANCELLED, true
	}
	for code := Code_OK; code <= Code_UNAUTHENTICATED; code++ {
		if fold(code.String()) == word {
			return code, true
		}
	}
	return Code_OK, false
}

func codeNames() []string {
	var names []string
	for code := Code_OK; code <= Code_UNAUTHENTICATED; code++ {
		names = append(names, code.String())
	}
	return names
}

// fold drops what differs between spellings of one word.
func fold(word string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '_' || r == '-' || r == ' ':
			return -1
		case 'A' <= r && r <= 'Z':
			return r + 'a' - 'A'
		}
		return r
	}, word)
}
