package redact

import (
	"slices"
	"strings"
)

const space = " \t\n\f\r"

// likelyNames end the name of a value that is probably a credential.
var likelyNames = []string{"password", "passwd", "pass", "pwd", "secret", "token", "_key", "-key", "secretkey", "accesskey", "accountkey"}

// findLikely finds credentials that came with other calls, as when an unpublish error
// quotes the mount command: password=x, scheme://user:x@host and JWTs. It must read all of a
// long text, since one may begin in the part that is cut, and a regular expression would
// take half a second for each megabyte.
func findLikely(text string, found func(start, end int)) {
	// A value or a token is not searched again for more of its kind, which keeps the time linear.
	valueEnd, tokenEnd := 0, 0
	for i := range len(text) {
		switch text[i] {
		case '=':
			if i >= valueEnd && hasLikelyName(text[:i]) {
				valueEnd = i + 1 + valueLength(text[i+1:])
				found(i+1, valueEnd)
			}
		case ':':
			if rest, isURL := strings.CutPrefix(text[i:], "://"); isURL {
				start, end := urlPassword(rest)
				found(i+len("://")+start, i+len("://")+end)
			}
		case 'e', 'E':
			if i >= tokenEnd && hasSuffixFold(text[i:min(i+3, len(text))], "eyj") && !inWord(text, i-1) {
				length, isToken := jwtLength(text[i:])
				if tokenEnd = i + length; isToken {
					found(i, tokenEnd)
				}
			}
		}
	}
}

func hasLikelyName(before string) bool {
	return slices.ContainsFunc(likelyNames, func(name string) bool { return hasSuffixFold(before, name) })
}

func hasSuffixFold(text, suffix string) bool {
	return len(text) >= len(suffix) && strings.EqualFold(text[len(text)-len(suffix):], suffix)
}

// valueLength measures a quoted value, or one that ends at a comma or a space.
func valueLength(text string) int {
	if inner, quoted := strings.CutPrefix(text, `"`); quoted {
		if end := strings.IndexByte(inner, '"'); end >= 0 {
			return end + len(`""`)
		}
	}
	return lengthBefore(text, ","+space)
}

// urlPassword finds the password in user:password@host. Without one, start equals end.
func urlPassword(text string) (start, end int) {
	authority := text[:lengthBefore(text, "/"+space)]
	user, at := lengthBefore(authority, ":@"), strings.LastIndexByte(authority, '@')
	if at <= user || authority[user] != ':' {
		return 0, 0
	}
	return user + 1, at
}

// jwtLength measures header.payload.signature, or else the first word alone.
func jwtLength(text string) (length int, isToken bool) {
	const minHeader, minPayload = 11, 8
	header := base64Length(text)
	rest, dotted := strings.CutPrefix(text[header:], ".")
	if !dotted || header < minHeader {
		return header, false
	}
	payload := base64Length(rest)
	if rest, dotted = strings.CutPrefix(rest[payload:], "."); !dotted || payload < minPayload {
		return header, false
	}
	return len(text) - len(rest) + base64Length(rest), true
}

func base64Length(text string) (length int) {
	for length < len(text) && (inWord(text, length) || text[length] == '-' || text[length] == '_') {
		length++
	}
	return length
}

func lengthBefore(text, stops string) int {
	if i := strings.IndexAny(text, stops); i >= 0 {
		return i
	}
	return len(text)
}
