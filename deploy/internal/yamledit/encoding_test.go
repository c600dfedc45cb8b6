package yamledit

import (
	"strings"
	"testing"
)

func TestAFileIsWrittenBackExactlyOrRefused(t *testing.T) {
	for name, row := range map[string]struct {
		data    string
		refused bool
	}{
		"empty":            {data: ""},
		"only a mark":      {data: "\ufeff"},
		"only a wide mark": {data: "\xff\xfe"},
		"UTF-8, marked":    {data: "\ufeffa: \ufffd\r\n"},
		"UTF-16LE":         {data: "\xff\xfea\x00:\x00 \x00\x3d\xd8\x00\xde\r\x00\n\x00"},
		"UTF-16BE":         {data: "\xfe\xff\x00a\x00:\x00 \x00\xe9\x00\n"},
		"UTF-16, unmarked": {"a\x00:\x00", true},
		"half a character": {"\xff\xfea\x00:", true},
		"a lone surrogate": {"\xff\xfea\x00\x3d\xd8\n\x00", true},
		"UTF-32":           {"\xff\xfe\x00\x00a\x00\x00\x00", true},
		"Latin-1":          {"a: caf\xe9\n", true},
		"Latin-1, marked":  {"\ufeffa: caf\xe9\n", true},
	} {
		var written []byte
		f, err := Parse([]byte(row.data))
		if err == nil {
			written, err = f.Bytes()
		}
		if row.refused && (err == nil || !strings.Contains(err.Error(), "save it as UTF-8")) || !row.refused && (err != nil || string(written) != row.data) {
			t.Errorf("%s: got %q, %v", name, written, err)
		}
	}
}
