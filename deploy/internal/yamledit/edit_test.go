package yamledit

import (
	"slices"
	"strings"
	"testing"
)

func rewrite(t *testing.T, text string, change func(root *Node)) string {
	t.Helper()
	f, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	change(f.Root.Children[0])
	out, err := f.Bytes()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

// The last item decides where an addition goes, so its end must be found in any style.
func TestAppendAfterAnyItem(t *testing.T) {
	for _, item := range []string{
		"plain # comment", "two\n    lines", `"a \" # b"`, "'it''s\n    long'", "|\n    # text\n\n    more", ">-  # folded\n    a\n    b",
		"[a, [b], ]", "{a: b, c: }", "{}", "", "&anchor !!str x", "&anchor\n    a: b", "key:", "- nested", "é💾", "[a, # ]\n    ]",
	} {
		const tail = "\n  # stays\nnext:   1\n"
		head := "list:\n  - " + item
		added := rewrite(t, head+tail, func(root *Node) { root.Get("list").Append(String("new")) })
		if want := head + "\n  - new" + tail; added != want {
			t.Errorf("got\n%s\nwant\n%s", added, want)
		}
		back := rewrite(t, added, func(root *Node) { root.Get("list").Remove(root.Items("list")[1]) })
		if back != head+tail {
			t.Errorf("removing again gave\n%s\nwant\n%s", back, head+tail)
		}
	}
}

func TestEdits(t *testing.T) {
	set := func(value string) func(*Node) { return func(root *Node) { root.Get("a").SetText(value) } }
	for _, c := range []struct {
		name, in string
		change   func(*Node)
		want     string
	}{
		{"a word keeps its quotes", "a:   'x y'\n", set("x z"), "a:   'x z'\n"},
		{"a word after an escape", `a: "n\nn"`, set("n\nz"), `a: "n\nz"`},
		{"a string stays one", "a: x # c\n", set("12"), "a: \"12\" # c\n"},
		{"also in YAML 1.1", "a: x\n", set("on"), "a: \"on\"\n"},
		{"an alias keeps the old value", "a: &x p\nb: *x\n", set("q"), "a: &x q\nb: p\n"},
		{"the first key of an item", "- a: 1\n  b: 2\n", func(root *Node) { root.Children[0].Remove(root.Children[0].Get("a")) }, "- b: 2\n"},
		{"mixed line ends", "a: x\r\nb: y\n", set("z"), "a: z\r\nb: y\n"},
		{"joined files", "a: x\n\ufeff---\nb: y\n---\n\ufeffc: z\n", set("z"), "a: z\n\ufeff---\nb: y\n---\n\ufeffc: z\n"},
		{"a key that a merge must not gain", "# top\na: &x\n  k: no # one\nb:\n  <<: *x\n", func(root *Node) { root.Get("a").Set("m", String("v")) },
			"# top\na:\n  k: no # one\n  m: v\nb:\n  k: no\n"},
	} {
		if got := rewrite(t, c.in, c.change); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

// FuzzText has any text survive as a value, in block and in flow style.
func FuzzText(f *testing.F) {
	for _, seed := range []string{"a\n", " a\nb", "\ta\n", "a\n\n\n", "a\n---\nb", "a \r\n", "\u2028", "\x00", "1:30", "null", "<<", "%YAML 1.1\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "?")
		for _, in := range []string{"m:\n  a: x # c\n\nz: 1\n", "m: {a: x}\n", `{"m": {"a": "x"}}`} {
			out := rewrite(t, in, func(root *Node) { root.Get("m", "a").SetText(text); root.Get("m").Set("b", String(text)) })
			rewrite(t, out, func(root *Node) {
				if root.Text("m", "a") != text || root.Text("m", "b") != text {
					t.Errorf("%q became\n%s", text, out)
				}
			})
		}
	})
}

// FuzzEdit changes one node of any file, which must then read as changed.
func FuzzEdit(f *testing.F) {
	for i, seed := range []string{"a:\n- b: [c, {d: e}]\n  f:\n", "a: &x {k: v}\nb: {<<: *x, c: *x}\n", "? a\n: |\n b\n---\n- - 'c'\n  -\n", `{"a": [1, {}]}`, "[a: b, ? c, !!str , &x ]"} {
		f.Add(seed, uint8(i+1), uint8(i))
	}
	f.Add("[0: ,0#000000,0]", uint8(0), uint8(4))
	f.Fuzz(func(t *testing.T, text string, which, how uint8) {
		file, err := Parse([]byte(text))
		if err != nil {
			return
		}
		nodes := slices.Clone(file.Root.Children)
		for i := 0; i < len(nodes); i++ {
			nodes = append(nodes, nodes[i].Children...)
		}
		switch n := nodes[int(which)%len(nodes)]; {
		case n.Kind == Scalar:
			n.SetText("new")
		case how%2 == 0 && len(n.Children) > 0:
			n.Remove(n.Children[int(how/2)%len(n.Children)])
		case n.Kind == List:
			n.Append(From([]string{"new"}))
		default:
			n.Set("new", From([]string{"new"}))
		}
		out, err := file.Bytes()
		if err != nil {
			return
		}
		if again, err := Parse(out); err != nil || !Equal(again.Root, file.Root) {
			t.Errorf("%q became %q: %v", text, out, err)
		}
	})
}
