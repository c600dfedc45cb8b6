package redact

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Secrets are the secrets of one request. The zero value holds none.
type Secrets struct {
	found []secret
	// flagBytes is how much of the mount flags has been searched.
	flagBytes int
	// inSettings is set if one of them stands in a context or in parameters.
	inSettings bool
}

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

// These bound the work of Scrub: the secrets that it takes, and the bytes that it
// searches for all their spellings. A Kubernetes Secret holds at most 1 MiB.
const (
	maxSecretBytes = 4 << 20
	maxSearch      = 1 << 28
)

const withheld = Mask + " (the call has too many secrets to search this text for)"

// Any reports whether the request had secrets.
func (s Secrets) Any() bool { return len(s.found) > 0 }

// Within reports whether one of the secrets stands in data as it is. It costs much less than Scrub.
func (s Secrets) Within(data []byte) bool {
	return slices.ContainsFunc(s.found, func(f secret) bool { return f.value != "" && bytes.Contains(data, []byte(f.value)) })
}

// Digest is a keyed hash of the secrets, to tell whether they have changed. It
// is empty when there are none.
func (s Secrets) Digest(key []byte) string {
	if len(s.found) == 0 {
		return ""
	}
	mac := hmac.New(sha256.New, key)
	for _, f := range s.found {
		mac.Write([]byte(strconv.Quote(f.name) + strconv.Itoa(len(f.value)) + ":"))
		mac.Write([]byte(f.value))
	}
	return string(mac.Sum(nil))
}

// Scrub masks the secrets in text, as they stand and as drivers tend to quote
// or encode them, and anything else that looks like a credential. A text of
// over 64 KiB loses its middle.
func (s Secrets) Scrub(text string) string {
	if text == "" {
		return text
	}
	forms, searchable := s.formsIn(text)
	if !searchable {
		return withheld
	}
	excerpts := excerptsOf(text)
	findLikely(text, func(start, end int) {
		for _, e := range excerpts {
			e.hide(start, end)
		}
	})
	kept := make([]string, len(excerpts))
	for i, e := range excerpts {
		for _, form := range forms {
			e.hideAll(form)
		}
		kept[i] = e.masked()
	}
	return strings.Join(kept, "…")
}

// formsIn returns the spellings of the secrets that text is long enough to hold.
func (s Secrets) formsIn(text string) (forms []string, searchable bool) {
	if s.flagBytes > maxFlagBytes {
		return nil, false
	}
	size := 0
	for _, f := range s.found {
		if size += len(f.name) + len(f.value); size > maxSecretBytes {
			return nil, false
		}
		for _, part := range parts(f.value) {
			if len(part) <= len(text) {
				forms = append(forms, spellings(part)...)
			}
		}
	}
	slices.Sort(forms)
	forms = slices.Compact(forms)
	return forms, len(forms) <= maxSearch/min(len(text), 2*keptEnd)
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
