package yamledit

import (
	"bytes"
	"errors"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\ufeff"

// format is how a file was saved, so that it is written back the same way.
type format struct {
	charset encoding.Encoding
	newline string
}

// decode returns UTF-8 with \n. Line ends of mixed kinds stay as they are. It
// refuses a file that could not be written back byte for byte.
func decode(data []byte) (string, format, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	text, f := string(decoded), format{charset: unicode.UTF8, newline: "\n"}
	switch {
	case bytes.HasPrefix(data, []byte(byteOrderMark)):
		f.charset = unicode.UTF8BOM
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		f.charset = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		f.charset = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	if err != nil || strings.Contains(text, "\x00") || !bytes.Equal(f.encode(text), data) {
		return "", f, errors.New("it is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8")
	}
	switch lf, cr := strings.Count(text, "\n"), strings.Count(text, "\r"); {
	case lf == 0 && cr > 0:
		f.newline = "\r"
	case lf > 0 && lf == cr && lf == strings.Count(text, "\r\n"):
		f.newline = "\r\n"
	}
	return strings.ReplaceAll(text, f.newline, "\n"), f, nil
}

func (f format) encode(text string) []byte {
	data, _ := f.charset.NewEncoder().Bytes([]byte(strings.ReplaceAll(text, "\n", f.newline))) // Unicode can hold any text.
	return data
}
