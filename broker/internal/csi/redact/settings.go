package redact

import (
	"maps"
	"slices"
	"strings"
)

// How the name of a credential is told in a context or in parameters, in lower case and without
// its separators. This is narrower than for a flag, since match reads the other entries.
var (
	credentialParts = []string{"password", "passwd", "passphrase", "secret", "token", "credential", "privatekey", "accesskey", "apikey", "accountkey"}
	credentialEnds  = []string{"key", "keys", "keyring", "pass", "pwd", "auth", "authorization", "cred", "creds", "sas", "sig"}
	// referenceEnds say where a credential is, or what kind it is.
	referenceEnds = []string{"name", "namespace", "class", "provider", "ref", "path", "file", "dir", "type", "mode", "method", "keyid", "arn", "bypass"}
)

// kubeletPrefix begins the keys that kubelet and the sidecars add. Only tokensKey holds a secret.
const kubeletPrefix = "csi.storage.k8s.io/"

// Settings returns a context or parameters with the credentials masked, and whether that
// changed anything. It does not change its argument.
func Settings(entries map[string]string) (masked map[string]string, changed bool) {
	masked = entries
	var discard Secrets
	for key, value := range entries {
		if clean := discard.takeSetting(key, value); clean != value {
			if !changed {
				masked, changed = maps.Clone(entries), true
			}
			masked[key] = clean
		}
	}
	return masked, changed
}

// InSettings reports whether Message has left a credential in a context or in parameters.
func (s Secrets) InSettings() bool { return s.inSettings }

// takeSetting returns the value without its credentials: the whole of it, or those in a list of options, a URL or a file.
func (s *Secrets) takeSetting(key, value string) string {
	found := func(text string) bool {
		if text == "" || strings.HasPrefix(text, Mask) || strings.EqualFold(text, "true") || strings.EqualFold(text, "false") {
			return false
		}
		s.found, s.inSettings = append(s.found, secret{key, text}), true
		return true
	}
	switch name := key[strings.LastIndexByte(key, '/')+1:]; {
	case strings.HasPrefix(key, kubeletPrefix):
		return value
	// An entry that is just called "key" is as a rule the name of something, such as an object in a bucket.
	case strings.TrimRight(name, "-_0123456789") != "key" && namesCredential(name), strings.Contains(value, "PRIVATE KEY-----"):
		if found(value) {
			return Mask
		}
		return value
	}
	var out strings.Builder
	done := 0
	for _, at := range credentialsIn(value) {
		// Where options are not parted by commas, the value seems to go on to the end.
		text := value[at.start:at.end]
		if first := text[:lengthBefore(text, ";&"+space)]; at.end > done && found(text) {
			if first != text {
				found(first)
			}
			if at.start >= done {
				out.WriteString(value[done:at.start] + Mask)
			}
			done = at.end
		}
	}
	if done == 0 {
		return value
	}
	return out.String() + value[done:]
}

func namesCredential(name string) bool {
	var buffer [64]byte
	letters := buffer[:0]
	for i := range len(name) {
		if c := name[i] | 0x20; 'a' <= c && c <= 'z' {
			letters = append(letters, c)
		}
	}
	word := string(letters)
	ends := func(end string) bool { return strings.HasSuffix(word, end) }
	has := func(part string) bool { return strings.Contains(word, part) }
	return (slices.ContainsFunc(credentialEnds, ends) || slices.ContainsFunc(credentialParts, has)) && !slices.ContainsFunc(referenceEnds, ends)
}

type span struct{ start, end int }

// credentialsIn finds, sorted by their starts, the values in name=x, name: x, "name": "x", --name x and
// user=me%x, and all that findLikely does. Every call's context comes here, so it uses no regular expression.
func credentialsIn(text string) (found []span) {
	findLikely(text, func(start, end int) { found = append(found, span{start, end}) })
	for i := 0; i < len(text); {
		length := nameLength(text[i:])
		name := text[i : i+length]
		i += max(length, 1)
		start, assigned := valueStart(text, i, strings.HasPrefix(name, "-"))
		isUser := strings.EqualFold(name, "user") || strings.EqualFold(name, "username")
		switch {
		case length == 0 || !assigned:
			continue
		case isUser:
			user := lengthBefore(text[start:], ",%=\n")
			if !strings.HasPrefix(text[start+user:], "%") {
				continue
			}
			start += user + 1
		case !namesCredential(name):
			continue
		}
		i = start + optionLength(text[start:])
		found = append(found, span{start, i})
	}
	slices.SortFunc(found, func(a, b span) int { return a.start - b.start })
	return found
}

func nameLength(text string) (length int) {
	for length < len(text) && (inWord(text, length) || strings.IndexByte("_-.", text[length]) >= 0) {
		length++
	}
	return length
}

// valueStart says where the value begins of a name that ends at i, if it has one.
func valueStart(text string, i int, isFlag bool) (start int, assigned bool) {
	const padding = 16 // more would make a long run of blanks take quadratic time
	skip := func(chars string) {
		for limit := min(i+padding, len(text)); i < limit && strings.IndexByte(chars, text[i]) >= 0; {
			i++
		}
	}
	afterName := i
	skip("\"'")
	skip(" \t")
	switch rest := text[i:]; {
	case strings.HasPrefix(rest, "="):
	case strings.HasPrefix(rest, ":") && !strings.HasPrefix(rest, ":/"): // not a URL, nor a server's export
	default:
		return i, isFlag && i > afterName && !strings.HasPrefix(rest, "-")
	}
	i++
	skip(" \t")
	return i, true
}

// optionLength measures a quoted value, or one that ends at a comma or with its line. CIFS writes a comma in a password as two.
func optionLength(text string) (length int) {
	if strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'") {
		for length = 1; length < len(text) && text[length] != text[0]; length++ {
			if text[length] == '\\' {
				length++
			}
		}
		return min(length+1, len(text))
	}
	for length += lengthBefore(text, ",\n"); strings.HasPrefix(text[length:], ",,"); {
		length += 2 + lengthBefore(text[length+2:], ",\n")
	}
	return length
}
