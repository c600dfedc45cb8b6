package redact

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Secrets are the secrets of one request. The zero value holds none.
type Secrets struct{ found []secret }

type secret struct{ name, value string }

// shortSecret is the length below which a value is masked only as a whole
// word: masking every "1" inside other words would leave no message to read.
const shortSecret = 4

// A piece of a secret counts by itself from longPart bytes on, and down to
// maxDepth levels of JSON.
const (
	longPart = 8
	maxDepth = 8
)

// likelySecret finds credentials that came with other calls, as when an
// unpublish error quotes the mount command.
var likelySecret = regexp.MustCompile(`(?i)(?:` +
	`\b[\w.-]*(?:password|passwd|pass|pwd|secret|token|[_-]key|secretkey|accesskey|accountkey)=("[^"]*"|[^,\s]+)` +
	`|://[^/:@\s]*:([^/\s]+)@` +
	`|\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*))`)

// Digest is a keyed hash of the secrets, to tell whether they have changed. It
// is empty when there are none.
func (s Secrets) Digest(key []byte) string {
	if len(s.found) == 0 {
		return ""
	}
	mac := hmac.New(sha256.New, key)
	for _, f := range s.found {
		mac.Write([]byte(strconv.Quote(f.name) + strconv.Itoa(len(f.value)) + ":" + f.value))
	}
	return string(mac.Sum(nil))
}

// Scrub masks the secrets in text, as they stand and as drivers tend to quote
// or encode them, and anything else that looks like a credential.
func (s Secrets) Scrub(text string) string {
	if text == "" {
		return text
	}
	// Marking first and masking once keeps overlapping secrets from showing each other's ends.
	hidden := make([]bool, len(text))
	for _, f := range s.found {
		for _, part := range parts(f.value) {
			for _, form := range spellings(part) {
				mark(hidden, text, form)
			}
		}
	}
	var out strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(Mask)
		}
	}
	return maskGroups(likelySecret, out.String(), func(string) {})
}

func mark(hidden []bool, text, form string) {
	for from, marked := 0, 0; form != ""; {
		at := strings.Index(text[from:], form)
		if at < 0 {
			return
		}
		start, end := from+at, from+at+len(form)
		if len(form) >= shortSecret || !inWord(text, start-1) && !inWord(text, end) {
			for i := max(start, marked); i < end; i++ {
				hidden[i] = true
			}
			marked = end
		}
		from = start + 1
	}
}

func inWord(text string, i int) bool {
	if i < 0 || i >= len(text) {
		return false
	}
	c := text[i] | 0x20
	return 'a' <= c && c <= 'z' || '0' <= text[i] && text[i] <= '9'
}

// parts returns the pieces of a value that a driver may print alone: the value
// without its quotes or final newline, the long strings of a JSON document such
// as the service-account tokens, and the long lines of a key file.
func parts(value string) []string {
	found := []string{value, strings.Trim(value, "\" \t\r\n"), strings.ReplaceAll(value, ",,", ",")}
	if strings.HasPrefix(strings.TrimSpace(value), "{") {
		found = append(found, jsonStrings(json.RawMessage(value), "", maxDepth)...)
	}
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= longPart {
			found = append(found, line)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func jsonStrings(raw json.RawMessage, key string, depth int) (found []string) {
	if text := ""; json.Unmarshal(raw, &text) == nil && (key == "token" || len(text) >= longPart && key != "expirationTimestamp") {
		return []string{text}
	}
	var fields map[string]json.RawMessage
	if depth > 0 && json.Unmarshal(raw, &fields) == nil {
		for key, field := range fields {
			found = append(found, jsonStrings(field, key, depth-1)...)
		}
	}
	return found
}

func spellings(value string) []string {
	quoted := strconv.Quote(value)
	asJSON, _ := json.Marshal(value) // a string always encodes
	return []string{
		value, quoted[1 : len(quoted)-1], string(asJSON[1 : len(asJSON)-1]),
		url.QueryEscape(value), url.PathEscape(value), base64.StdEncoding.EncodeToString([]byte(value)),
	}
}
