// Package redact keeps secrets out of all that the broker shows or stores (G8).
//
// A secret is the value of a field marked csi_secret, a service-account token
// in the volume context, or the value of a credential-like mount flag. A credential
// in a context or in parameters is kept out likewise, but policies may read it.
package redact

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Mask stands in for a secret.
const Mask = "[redacted]"

const tokensKey = "csi.storage.k8s.io/serviceAccount.tokens" //nolint:gosec // the key's name

const credentialName = `[\w.-]*(?:pass|pwd|secret|token|key|cred|auth|sas)[\w.-]*` //nolint:gosec // a pattern for names

// credentialFlag captures the value in password=x, "--password x", user=me%x
// and url=scheme://me:x@host. CIFS writes a comma in a password as two.
var credentialFlag = regexp.MustCompile(`(?i)(?:` +
	`(?:^|[,\s])(?:` + credentialName + `=|--?` + credentialName + `\s+|user(?:name)?=[^,%]*%)("[^"]*"|(?:,,|[^,])+)` +
	`|://[^/:@\s]*:([^/\s]+)@)`)

// maxFlagBytes bounds the time that credentialFlag takes. Past it, every flag with a value counts as a secret.
const maxFlagBytes = 64 << 10

// Message masks the secrets in a CSI message, in place, and returns them. It leaves
// the credentials in contexts and parameters for policies to read, and returns them too.
func Message(m proto.Message) Secrets { return take(m, false) }

// ForStorage is Message, and masks those credentials as well.
func ForStorage(m proto.Message) Secrets { return take(m, true) }

func take(m proto.Message, maskSettings bool) Secrets {
	var s Secrets
	s.takeFrom(m.ProtoReflect(), maskSettings)
	slices.SortFunc(s.found, func(a, b secret) int {
		return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(a.value, b.value))
	})
	return s
}

func (s *Secrets) takeFrom(m protoreflect.Message, maskSettings bool) {
	for _, field := range hidingPlaces[m.Descriptor().FullName()] {
		if !m.Has(field.descriptor) {
			continue
		}
		switch value := m.Get(field.descriptor); field.holds {
		case secretEntries:
			value.Map().Range(func(key protoreflect.MapKey, _ protoreflect.Value) bool {
				s.takeEntry(value.Map(), key)
				return true
			})
		case secretText:
			s.found = append(s.found, secret{string(field.descriptor.Name()), value.String()})
			m.Clear(field.descriptor)
		case settings:
			value.Map().Range(func(key protoreflect.MapKey, text protoreflect.Value) bool {
				if key.String() == tokensKey {
					s.takeEntry(value.Map(), key)
				} else if masked := s.takeSetting(key.String(), text.String()); maskSettings {
					value.Map().Set(key, protoreflect.ValueOfString(masked))
				}
				return true
			})
		case flags:
			for i := range value.List().Len() {
				value.List().Set(i, protoreflect.ValueOfString(s.takeFlag(value.List().Get(i).String())))
			}
		case messages:
			for i := range value.List().Len() {
				s.takeFrom(value.List().Get(i).Message(), maskSettings)
			}
		case message:
			s.takeFrom(value.Message(), maskSettings)
		}
	}
}

func (s *Secrets) takeEntry(entries protoreflect.Map, key protoreflect.MapKey) {
	s.found = append(s.found, secret{key.String(), entries.Get(key).String()})
	entries.Set(key, protoreflect.ValueOfString(Mask))
}

func (s *Secrets) takeFlag(entry string) string {
	if !strings.ContainsAny(entry, "= \t@") {
		return entry
	}
	if s.flagBytes += len(entry); s.flagBytes > maxFlagBytes {
		s.found = append(s.found, secret{"flag", entry})
		return Mask
	}
	return maskGroups(credentialFlag, entry, func(value string) {
		s.found = append(s.found, secret{"flag", value})
	})
}

// maskGroups masks whichever group took part in each match of re.
func maskGroups(re *regexp.Regexp, text string, seen func(value string)) string {
	var out strings.Builder
	done := 0
	for _, match := range re.FindAllStringSubmatchIndex(text, -1) {
		for i := 2; i < len(match); i += 2 {
			if match[i] >= 0 {
				seen(text[match[i]:match[i+1]])
				out.WriteString(text[done:match[i]] + Mask)
				done = match[i+1]
			}
		}
	}
	return out.String() + text[done:]
}

// Flags returns mount flags with their credentials masked.
func Flags(entries []string) []string {
	var discard Secrets
	masked := slices.Clone(entries)
	for i, entry := range masked {
		masked[i] = discard.takeFlag(entry)
	}
	return masked
}

// EditValues replaces each value in the message's maps and lists of text, at any
// depth. Those are the fields that a caller or a driver fills as it likes. A list's key is "".
func EditValues(m proto.Message, edit func(key, value string) string) {
	m.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, text protoreflect.Value) bool {
				value.Map().Set(key, protoreflect.ValueOfString(edit(key.String(), text.String())))
				return true
			})
		case field.IsList():
			for i := range value.List().Len() {
				if item := value.List().Get(i); field.Message() != nil {
					EditValues(item.Message().Interface(), edit)
				} else if field.Kind() == protoreflect.StringKind {
					value.List().Set(i, protoreflect.ValueOfString(edit("", item.String())))
				}
			}
		case field.Message() != nil:
			EditValues(value.Message().Interface(), edit)
		}
		return true
	})
}
