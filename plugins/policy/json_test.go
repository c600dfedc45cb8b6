package policy

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"unicode/utf8"
)

func FuzzJSONIsReadAsTheStandardLibraryReadsIt(f *testing.F) {
	for _, seed := range []string{
		``, `null`, `1.5`, `{}`, ` [ ] `, `{"a":1,"a":2}`, "{\r\n\t\"a:,\" : [1, {\"b\": \"]}\"}], \"\\u0062\": null }", `["\\", "\"", [[]], true]`,
		`"\/\b\f\n\r\t\u00e9é"`, `"\ud83d\ude00😀"`, `"\ud83d"`, `"\ude00\ud83dx"`, `"\`, `"\"`, `"\u12"`, `{"a"}`, `{1:2}`, `[,]`, `["]`,
	} {
		f.Add(seed)
	}
	same := func(got jsonText, want json.RawMessage) bool { return string(got) == string(want) }
	f.Fuzz(func(t *testing.T, text string) {
		members, isObject := jsonText(text).members()
		elements, isList := jsonText(text).elements()
		unquoted, isString := jsonText(text).unquote()
		var whole json.RawMessage
		if !utf8.ValidString(text) || json.Unmarshal([]byte(text), &whole) != nil {
			return // not JSON: it is enough that nothing panicked
		}
		var object map[string]json.RawMessage
		if err := json.Unmarshal(whole, &object); isObject != (err == nil) || !maps.EqualFunc(members, object, same) {
			t.Errorf("members: got %q, %v", members, isObject)
		}
		var list []json.RawMessage
		if _ = json.Unmarshal(whole, &list); isList != (list != nil) || !slices.EqualFunc(elements, list, same) {
			t.Errorf("elements: got %q, %v", elements, isList)
		}
		var want string
		if _ = json.Unmarshal(whole, &want); string(whole) == text && (isString != (text[0] == '"') || unquoted != want) {
			t.Errorf("unquote: got %q, %v", unquoted, isString)
		}
	})
}
