package policy

import (
	"strconv"
	"strings"
	"unicode/utf16"
)

// jsonText is one JSON value as it was written; empty means none. It is read
// here because encoding/json would take a Wasm module to the edge of what a
// ConfigMap holds. The broker writes the settings, so this trusts them to be
// JSON, and only promises not to panic on other text.
type jsonText string

const jsonSpace = " \t\r\n"

// members splits an object; null has no members.
func (j jsonText) members() (map[string]jsonText, bool) {
	parts, ok := j.split('{', '}')
	if !ok || len(parts)%2 != 0 {
		return nil, strings.Trim(string(j), jsonSpace) == "null"
	}
	members := make(map[string]jsonText, len(parts)/2)
	for i := 0; i < len(parts); i += 2 {
		key, ok := parts[i].unquote()
		if !ok {
			return nil, false
		}
		members[key] = parts[i+1]
	}
	return members, true
}

// elements splits an array.
func (j jsonText) elements() ([]jsonText, bool) { return j.split('[', ']') }

// split returns what lies between the brackets, cut at its own commas and colons.
func (j jsonText) split(opening, closing byte) ([]jsonText, bool) {
	text := strings.Trim(string(j), jsonSpace)
	if len(text) < 2 || text[0] != opening || text[len(text)-1] != closing {
		return nil, false
	}
	if text = strings.Trim(text[1:len(text)-1], jsonSpace); text == "" {
		return nil, true
	}
	var parts []jsonText
	start, depth, quoted := 0, 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		case depth == 0 && (c == ',' || c == ':'):
			parts, start = append(parts, jsonText(strings.Trim(text[start:i], jsonSpace))), i+1
		}
	}
	return append(parts, jsonText(strings.Trim(text[start:], jsonSpace))), depth == 0 && !quoted
}

// unquote returns the text of a string.
func (j jsonText) unquote() (string, bool) {
	if len(j) < 2 || j[0] != '"' || j[len(j)-1] != '"' {
		return "", false
	}
	// UTF-16, because two escapes may stand for one character.
	var units []uint16
	for rest := string(j[1 : len(j)-1]); ; {
		plain, escape, found := strings.Cut(rest, `\`)
		units = append(units, utf16.Encode([]rune(plain))...)
		if !found {
			return string(utf16.Decode(units)), true
		}
		unit, size := unescape(escape)
		if size == 0 {
			return "", false
		}
		units, rest = append(units, unit), escape[size:]
	}
}

// unescape reads what follows a backslash. The size is 0 if that is no escape.
func unescape(text string) (unit uint16, size int) {
	const letters, meanings, long = `"\/bfnrt`, "\"\\/\b\f\n\r\t", len("u0000")
	if len(text) >= long && text[0] == 'u' {
		if n, err := strconv.ParseUint(text[1:long], 16, 16); err == nil {
			return uint16(n), long
		}
	}
	if i := strings.IndexAny(letters, text[:min(len(text), 1)]); i >= 0 {
		return uint16(meanings[i]), 1
	}
	return 0, 0
}
