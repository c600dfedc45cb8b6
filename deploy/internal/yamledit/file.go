package yamledit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	marker = "---\n"
	// maxValues bounds memory, of which a value takes far more than its text.
	maxValues = 1_000_000
)

var (
	// Joining files that each have a byte order mark leaves some inside.
	documentStart = regexp.MustCompile(`(?m)^\x{feff}?---([ \t\r\n]|$)`)
	lineNumber    = regexp.MustCompile(`^(?:line (\d+): )?`)
)

// File is a stream of YAML documents, or of JSON objects.
type File struct {
	// Root is a list of the documents. They may be changed, added and removed,
	// but not moved. An empty document is null.
	Root *Node

	texts  map[*Node]string
	first  *Node
	json   bool
	format format
}

// Parse reads a file in UTF-8 or UTF-16, with any line ends.
func Parse(data []byte) (*File, error) {
	text, saved, err := decode(data)
	if err != nil {
		return nil, err
	}
	if values(text) > maxValues {
		return nil, fmt.Errorf("it has over %d lines, keys and items; give only the driver's manifests", maxValues)
	}
	f := &File{Root: &Node{Kind: List}, texts: map[*Node]string{}, format: saved}
	texts := splitJSON(text)
	if f.json = texts != nil; !f.json {
		texts = splitYAML(text)
	}
	line, aliased := 0, 0
	for _, text := range texts {
		document, err := f.parse(text, &aliased)
		if err != nil {
			found := lineNumber.FindStringSubmatch(err.Error())
			within, _ := strconv.Atoi(found[1]) // 0 without one
			return nil, fmt.Errorf("line %d: %s", line+max(within, 1), err.Error()[len(found[0]):])
		}
		f.first, f.texts[document] = cmp.Or(f.first, document), text
		f.Root.Append(document.draft())
		line += strings.Count(text, "\n")
	}
	return f, nil
}

// values counts what can start a value, without parsing.
func values(text string) (count int) {
	for _, start := range []string{"\n", ",", "[", "{", "- ", "? ", ": "} {
		count += strings.Count(text, start)
	}
	return count
}

func (f *File) parse(text string, aliased *int) (*Node, error) {
	if f.json {
		return parseJSON(text)
	}
	return parseYAML(withoutInnerMarks(text), aliased)
}

// withoutInnerMarks blanks what joining files or DOS leaves around a document,
// and keeps every offset.
func withoutInnerMarks(text string) string {
	if rest, ok := strings.CutPrefix(text, byteOrderMark+"---"); ok {
		text = "---   " + rest
	}
	text = strings.Replace(text, marker+byteOrderMark, "---   \n", 1)
	if rest, ok := strings.CutSuffix(text, "\x1a"); ok {
		return rest + " "
	}
	return text
}

// splitJSON returns nil unless text is a series of JSON objects. Each part
// has the space that follows its object.
func splitJSON(text string) (parts []string) {
	decoder := json.NewDecoder(strings.NewReader(text))
	for from := 0; ; {
		var object json.RawMessage
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return parts
		} else if err != nil || object[0] != '{' {
			return nil
		}
		to := len(text) - len(strings.TrimLeft(text[decoder.InputOffset():], " \t\r\n"))
		parts, from = append(parts, text[from:to]), to
	}
}

// splitYAML cuts before each ---, which no scalar can hold at the start of a line.
func splitYAML(text string) (parts []string) {
	from := 0
	for _, at := range documentStart.FindAllStringIndex(text, -1) {
		if at[0] > 0 {
			parts, from = append(parts, text[from:at[0]]), at[0]
		}
	}
	return append(parts, text[from:])
}

// Bytes writes the file as it was saved. A change that cannot be made in the
// text has its document written anew, with its comments and without aliases.
func (f *File) Bytes() ([]byte, error) {
	var out strings.Builder
	bare := f.first == nil || !hasMarker(f.texts[f.first])
	for i, document := range f.Root.Children {
		text, err := f.text(document)
		if err != nil {
			return nil, err
		}
		switch {
		case f.json:
		case i == 0 && bare:
			// So adding a first document and removing it again gives the same text.
			text = strings.TrimPrefix(text, marker)
		case !hasMarker(text):
			text = marker + text
		}
		if out.Len() > 0 && !f.json && !strings.HasSuffix(out.String(), "\n") {
			out.WriteByte('\n')
		}
		out.WriteString(text)
	}
	return f.format.encode(out.String()), nil
}

func hasMarker(text string) bool {
	at := documentStart.FindStringIndex(text)
	return at != nil && at[0] == 0
}

func (f *File) text(document *Node) (string, error) {
	text, known := f.texts[document.origin]
	if known && Equal(document.origin, document) {
		return text, nil
	}
	roundTrips := func(text string) bool {
		again, err := f.parse(text, new(int))
		return err == nil && Equal(again, document)
	}
	if known {
		if text, ok := splice(text, document.origin, document); ok && roundTrips(text) {
			return text, nil
		}
	}
	text = indented(flowText(document), "", "    ") + "\n"
	if f.json {
		return text, nil
	}
	commented, _ := blockText(document, "") // after a failure, roundTrips is false
	bare, _ := blockText(uncommented(document), "")
	candidates := []string{commented + "\n", bare + "\n"}
	if i := slices.IndexFunc(candidates, roundTrips); i >= 0 {
		return candidates[i], nil
	}
	return "", errors.New("a document cannot be written back with the same meaning; simplify its keys and tags")
}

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
