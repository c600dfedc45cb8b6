package yamldoc_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func parse(t *testing.T, text string) *yamldoc.Doc {
	t.Helper()
	doc := yamldoc.Parse("f.yaml", []byte(text))
	if err := doc.Err(); err != nil {
		t.Fatal(err)
	}
	return doc
}

// wantProblem checks that there is exactly one problem, and how it starts.
func wantProblem(t *testing.T, doc *yamldoc.Doc, want string) {
	t.Helper()
	problems, _ := errors.AsType[yamldoc.Problems](doc.Err())
	if len(problems) != 1 || !strings.HasPrefix(problems[0].String(), want) {
		t.Errorf("got  %v\nwant %s…", doc.Err(), want)
	}
}

func TestSavedFormsReadAlike(t *testing.T) {
	const clean = "a: é\nb: |\n  x\n"
	for name, text := range map[string]string{
		"clean":             clean,
		"BOM":               "\ufeff" + clean,
		"files joined":      "\ufeffa: é\n\ufeffb: |\n  x\n",
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":          inUTF16(binary.LittleEndian, "\ufeff"+clean),
		"UTF-16BE":          inUTF16(binary.BigEndian, "\ufeff"+clean),
		"markers":           "---\n" + clean + "...\n",
		"empty documents":   "---\n# nothing\n---\n" + clean + "---\n---\nnull\n",
		"directive":         "%YAML 1.2\n---\n" + clean,
		"DOS end":           clean + "\x1a",
		"Latin-1 comment":   "# caf\xe9\n" + clean,
		"tabs before notes": "\t# note\na: é\n\t\nb: |\n  x\n",
		"JSON with tabs":    "{\n\t\"a\": \"é\",\n\t\"b\": \"x\\n\"\n}",
	} {
		t.Run(name, func(t *testing.T) {
			if got, want := parse(t, text).Root.JSON(), `{"a":"é","b":"x\n"}`; got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestWhatCannotBeDecodedIsRefused(t *testing.T) {
	const notText = "f.yaml:1: the file is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8"
	for text, want := range map[string]string{
		inUTF16(binary.LittleEndian, "a: b\n"):           notText,
		inUTF16(binary.BigEndian, "a: b\n"):              notText,
		"\xff\xfe\x00\x00a\x00\x00\x00":                  notText, // UTF-32
		inUTF16(binary.LittleEndian, "\ufeffa: b") + "c": "f.yaml:1: a: \"b\ufffd\" is not in UTF-8; save the file as UTF-8",
		"\ufeffa: caf\xe9":                               "f.yaml:1: a: \"caf\ufffd\" is not in UTF-8; save the file as UTF-8",
	} {
		wantProblem(t, yamldoc.Parse("f.yaml", []byte(text)), want)
	}
}

func TestOwnKeysBeatMergedOnesAndTheFirstMergeWins(t *testing.T) {
	doc := parse(t, "p: &p {a: p, b: p}\nq: &q {<<: *p, b: q, c: q}\nr: &r {c: r, d: r}\ns: {<<: [*q, *r], D: s}")
	got := ""
	fields := doc.Root.Get("s").Fields("a", "b", "c", "d")
	for _, key := range []string{"a", "b", "c", "d"} {
		text, _ := fields[key].Text()
		got += text
	}
	if got != "pqqs" || doc.Err() != nil {
		t.Errorf("got %q, %v; want pqqs", got, doc.Err())
	}
}

func bomb(level string) string {
	text := "a0: &a0 {k: v}\n"
	for i := 1; i <= 25; i++ {
		text += fmt.Sprintf("a%d: &a%d "+level+"\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	return text
}

func TestInputPastALimitIsRefused(t *testing.T) {
	for name, row := range map[string]struct{ text, want string }{
		"size":           {"a: " + strings.Repeat("x", yamldoc.MaxSize), "over the limit of 1 MiB"},
		"alias bomb":     {bomb("[%s]"), "over 100,000 values"},
		"merge bomb":     {bomb("{<<: [%s]}"), "over 100,000 values"},
		"text bomb":      {"a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 100) + "]", "4 MiB of text"},
		"alias cycle":    {"a: &a [*a]", "inside its own anchor"},
		"merge cycle":    {"a: &a {<<: *a}", "inside its own anchor"},
		"nesting":        {strings.Repeat("[", 66) + strings.Repeat("]", 66), "more than 64 deep"},
		"endless flow":   {strings.Repeat("[", yamldoc.MaxSize), "nested thousands deep"},
		"endless blocks": {strings.Repeat("- ", 20_000), "nested thousands deep"},
	} {
		t.Run(name, func(t *testing.T) {
			doc := yamldoc.Parse("f.yaml", []byte(row.text))
			if err := doc.Err(); doc.Root != nil || err == nil || !strings.Contains(err.Error(), row.want) {
				t.Errorf("got %v, want no root and %q", err, row.want)
			}
		})
	}
}

func TestMistakesGetTheirLineAndFix(t *testing.T) {
	for text, want := range map[string]string{
		"a: 1\nb:\n\tc: 2\n":               "f.yaml:3: a tab is used for indentation",
		"a:\n  b: 1\n\tc: 2\n":             "f.yaml:3: a tab is used for indentation",
		"a:\n  - b: 1\n    c: 2\n   d: 3":  "f.yaml:4: not valid YAML: did not find expected '-' indicator; check the indentation",
		"a: 1\nb: [x, y\nc: 2\n":           "f.yaml:2: not valid YAML: did not find expected ',' or ']'; close each [",
		"a: 1\nb: \"x\nc: 2\n":             "f.yaml:2: not valid YAML: found unexpected end of stream; close the quote",
		"a: \"x\nb: 1\nc: 2\n":             "f.yaml:1: not valid YAML: found unexpected end of stream; close the quote",
		"a: 1\nb: \"\\d+\"\n":              "f.yaml:2: not valid YAML: found unknown escape character; put a value that holds \\ in single quotes",
		"a: 1\nb: *-prod\nc: 2\n":          "f.yaml:2: * starts an alias",
		"a: 1\nb: [*]\n":                   "f.yaml:2: * starts an alias",
		"a: 1\nb:\u00a02\nc: 3\n":          "f.yaml:2: the line holds a no-break space",
		"a: 1\nb: \x1b[2J\n":               "f.yaml:2: the line holds the control character U+001B",
		"a: 1\nb: caf\xe9\n":               "f.yaml:2: b: \"caf\ufffd\" is not in UTF-8",
		"a: [“x”]":                         "f.yaml:1: a[0]: \"“x”\" starts with a typographic quote",
		"a:\u00a01\nb: 2\n":                "f.yaml:1: the line holds a no-break space",
		"```yaml\na: 1\n```\n":             "f.yaml:1: this is a Markdown code fence",
		"// note\na: 1\n":                  "f.yaml:1: // does not start a comment",
		"a: !include x":                    "f.yaml:1: a: \"!include\" is a YAML tag",
		"a: 1\n---\nb: 2\n":                "f.yaml:3: a second YAML document starts here",
		"a:\n  b.c: 1\n  d: 1\n  b.c: 2\n": "f.yaml:4: a[\"b.c\"]: is already set on line 2",
		"a: {{ .Values.a }}":               "f.yaml:1: a key must be a single word",
		"a:\n  <<: x\n":                    "f.yaml:2: << merges only mappings",
	} {
		t.Run(text, func(t *testing.T) { wantProblem(t, yamldoc.Parse("f.yaml", []byte(text)), want) })
	}
}

func TestAFloodOfProblemsIsCutShort(t *testing.T) {
	doc := yamldoc.Parse("f.yaml", []byte(strings.Repeat("a: 1\n", 301)))
	problems, _ := errors.AsType[yamldoc.Problems](doc.Err())
	if len(problems) != 201 || !strings.HasPrefix(problems[200].Message, "100 more problems") {
		t.Errorf("got %d problems, want 200 and a count of the rest", len(problems))
	}
}

func TestReadFile(t *testing.T) {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	if err := errors.Join(
		os.WriteFile(at("full"), make([]byte, yamldoc.MaxSize), 0o600),
		os.WriteFile(at("over"), make([]byte, yamldoc.MaxSize+1), 0o600),
		os.Symlink("full", at("link")),
		syscall.Mkfifo(at("fifo"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	if data, err := yamldoc.ReadFile(at("link")); err != nil || len(data) != yamldoc.MaxSize {
		t.Errorf("a link to a file at the limit: %d bytes, %v", len(data), err)
	}
	if _, err := yamldoc.ReadFile(at("none")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	for path, want := range map[string]string{
		at("over"): "the file is over the limit", at("fifo"): "is a pipe", os.DevNull: "is a pipe, a socket or a device", dir: "is a folder",
	} {
		if _, err := yamldoc.ReadFile(path); err == nil || !strings.HasPrefix(err.Error(), path+": "+want) {
			t.Errorf("got %v, want %s: %s", err, path, want)
		}
	}
}
