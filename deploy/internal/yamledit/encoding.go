package yamledit

import (
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\ufeff"

// encoding is how a file was saved, so that it is written back the same way.
type encoding struct {
	// wide is the byte order of UTF-16, and nil for UTF-8.
	wide    byteOrder
	marked  bool
	newline string
}

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

// decode returns UTF-8 with \n. Line ends of mixed kinds stay as they are.
func decode(data []byte) (text string, e encoding, err error) {
	text = string(data)
	if strings.HasPrefix(text, "\xff\xfe") {
		e.wide = binary.LittleEndian
	} else if strings.HasPrefix(text, "\xfe\xff") {
		e.wide = binary.BigEndian
	}
	if e.wide != nil && len(data)%2 == 0 {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = e.wide.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return "", e, errors.New("it is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8")
	}
	text, e.marked = strings.CutPrefix(text, byteOrderMark)
	switch lf, cr := strings.Count(text, "\n"), strings.Count(text, "\r"); {
	case lf == 0 && cr > 0:
		e.newline = "\r"
	case lf > 0 && lf == cr && lf == strings.Count(text, "\r\n"):
		e.newline = "\r\n"
	default:
		e.newline = "\n"
	}
	return strings.ReplaceAll(text, e.newline, "\n"), e, nil
}

func (e encoding) encode(text string) []byte {
	if text = strings.ReplaceAll(text, "\n", e.newline); e.marked {
		text = byteOrderMark + text
	}
	if e.wide == nil {
		return []byte(text)
	}
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = e.wide.AppendUint16(data, unit)
	}
	return data
}
