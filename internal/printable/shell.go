package printable

import (
	"fmt"
	"strings"
)

const safeInShell = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:@"

// Shell returns text as one word of a shell command that can be printed and pasted.
// What cannot be printed is written in $'…' quotes, which bash, zsh and busybox read.
func Shell(text string) string {
	switch {
	case text != "" && strings.Trim(text, safeInShell) == "":
		return text
	case Line(text) == text:
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	word := []byte("$'")
	for _, b := range []byte(text) {
		if strings.IndexByte(safeInShell, b) >= 0 {
			word = append(word, b)
		} else {
			word = fmt.Appendf(word, `\%03o`, b)
		}
	}
	return string(word) + "'"
}
