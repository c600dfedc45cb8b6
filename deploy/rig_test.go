package deploy_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/deploy"
)

// object is read by yaml.v3 alone, so that the tests do not trust the editor.
type object struct {
	Kind     string
	Metadata struct {
		Name, Namespace string
		Annotations     map[string]string
	}
	Spec struct {
		UpdateStrategy struct{ Type string } `yaml:"updateStrategy"`
		Template       struct {
			Metadata struct{ Annotations map[string]string }
			Spec     pod
		}
	}
	Data       map[string]string
	BinaryData map[string]string `yaml:"binaryData"`
	Rules      []struct{ Resources, Verbs []string }
	Subjects   []struct{ Name, Namespace string }
	Items      []object
}

type pod struct {
	Containers []container
	Volumes    []volume
}

type volume struct {
	Name      string
	HostPath  struct{ Path string } `yaml:"hostPath"`
	ConfigMap struct{ Name string } `yaml:"configMap"`
	Projected *struct {
		Sources []struct {
			ConfigMap struct{ Name string } `yaml:"configMap"`
		}
	}
}

type container struct {
	Name, Image string
	Args        []string
	Env         []struct{ Name, Value string }
	Resources   struct{ Requests, Limits map[string]string }
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture reads a file of testdata, and replaces text that must be in it.
func fixture(t testing.TB, name string, pairs ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	must(t, err)
	return replaced(t, string(data), pairs...)
}

func replaced(t testing.TB, text string, pairs ...string) string {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			t.Fatalf("no %q to replace in:\n%s", pairs[i], text)
		}
		text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
	}
	return text
}

// released has the options be those of a release, which has a default image, unless they give a version.
func released(o deploy.Options) deploy.Options {
	if o.Version == "" {
		o.Version = "v1.2.3"
	}
	return o
}

func inject(t *testing.T, in string, o deploy.Options) (out, notes string) {
	t.Helper()
	manifests, lines, err := deploy.Inject(t.Context(), strings.NewReader(in), released(o))
	must(t, err)
	return string(manifests), strings.Join(lines, "\n")
}

// remove also restores the update strategy.
func remove(t *testing.T, in string) string {
	t.Helper()
	out, _ := inject(t, in, deploy.Options{Remove: true, OnDelete: new(false)})
	return out
}

// roundTrip injects, and checks that doing so again and removing keep every byte.
func roundTrip(t *testing.T, in string, o deploy.Options) (out, notes string) {
	t.Helper()
	out, notes = inject(t, in, o)
	for _, again := range []deploy.Options{o, {}} {
		twice, _ := inject(t, out, again)
		same(t, "injecting again", out, twice)
	}
	same(t, "removing", in, remove(t, out))
	return out, notes
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if unwanted, ok := strings.CutPrefix(part, "!"); ok == strings.Contains(text, unwanted) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func documents[T any](text string) (all []T, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document T
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		all = append(all, document)
	}
}

// meaning is the manifests as plain values.
func meaning(t *testing.T, text string) []any {
	t.Helper()
	values, err := documents[any](text)
	must(t, err)
	return values
}

func objects(t *testing.T, text, kind string) (found []object) {
	t.Helper()
	all, err := documents[object](text)
	must(t, err)
	for _, document := range all {
		for _, o := range append(document.Items, document) {
			if o.Kind == kind {
				found = append(found, o)
			}
		}
	}
	return found
}

func only(t *testing.T, text, kind string) object {
	t.Helper()
	found := objects(t, text, kind)
	if len(found) != 1 {
		t.Fatalf("want one %s in:\n%s", kind, text)
	}
	return found[0]
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	file := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(file), 0o700))
	must(t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

func config(t *testing.T, content string) string {
	t.Helper()
	return write(t, t.TempDir(), "policies.yaml", content)
}

func refused(t *testing.T, in string, o deploy.Options, parts ...string) {
	t.Helper()
	out, _, err := deploy.Inject(t.Context(), bytes.NewBufferString(in), released(o))
	if err == nil || len(out) > 0 {
		t.Fatalf("want an error and no output, got %v and %d bytes", err, len(out))
	}
	contains(t, err.Error(), parts...)
}
