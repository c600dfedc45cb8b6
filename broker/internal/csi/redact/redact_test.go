package redact

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/csi/method"
)

func TestG8EveryMarkedField(t *testing.T) {
	masked := 0
	for _, m := range method.All() {
		request := m.NewRequest().ProtoReflect()
		field := request.Descriptor().Fields().ByName("secrets")
		if field == nil {
			continue
		}
		key := protoreflect.ValueOfString("k").MapKey()
		request.Mutable(field).Map().Set(key, protoreflect.ValueOfString("hunter2"))
		secrets := Message(request.Interface())
		if got := request.Get(field).Map().Get(key).String(); got != Mask || secrets.Scrub("hunter2") != Mask {
			t.Errorf("%s: the secret is %q", m.Name, got)
		}
		masked++
	}
	const streams = 2
	if marked := countMarked(csi.File_csi_proto.Messages()); masked+streams != marked {
		t.Errorf("masked %d fields, but the spec marks %d", masked+streams, marked)
	}
}

func countMarked(messages protoreflect.MessageDescriptors) (count int) {
	for i := range messages.Len() {
		fields := messages.Get(i).Fields()
		for j := range fields.Len() {
			if marked, _ := proto.GetExtension(fields.Get(j).Options(), csi.E_CsiSecret).(bool); marked {
				count++
			}
		}
		count += countMarked(messages.Get(i).Messages())
	}
	return count
}

func TestG8FlagsAreFoundAtAnyDepth(t *testing.T) {
	capabilities := func() []*csi.VolumeCapability {
		mount := &csi.VolumeCapability_MountVolume{MountFlags: []string{"ro", "password=hunter2"}}
		return []*csi.VolumeCapability{{}, {AccessType: &csi.VolumeCapability_Mount{Mount: mount}}}
	}
	for _, m := range []proto.Message{
		&csi.NodeExpandVolumeRequest{VolumeCapability: capabilities()[1]},
		&csi.CreateVolumeRequest{VolumeCapabilities: capabilities()},
		&csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: capabilities()}},
	} {
		if secrets := Message(m); strings.Contains(fmt.Sprint(m), "hunter2") || secrets.Scrub("hunter2") != Mask {
			t.Errorf("%T is left as %v", m, m)
		}
	}
}

func TestG8Flags(t *testing.T) {
	for flag, want := range map[string]string{
		"ro,noatime":                   "ro,noatime",
		`context="a:b:c1,c2",vers=4.1`: `context="a:b:c1,c2",vers=4.1`,
		"password=x":                   "password=#",
		"vers=3,PASS=x,ro":             "vers=3,PASS=#,ro",
		`password="a,b",ro`:            "password=#,ro",
		"password=a,,b,ro":             "password=#,ro",
		"secret=AQ==,name=admin":       "secret=#,name=admin",
		"user=me%x":                    "user=me%#",
		"--s3-secret-access-key x":     "--s3-secret-access-key #",
		"-o passwd=x":                  "-o passwd=#",
		"url=https://me:x@host/bucket": "url=https://me:#@host/bucket",
	} {
		if got := Flags([]string{flag})[0]; got != strings.ReplaceAll(want, "#", Mask) {
			t.Errorf("%s: got %s, want %s", flag, got, want)
		}
	}
}

func secretsOf(values ...string) Secrets {
	request := &csi.DeleteVolumeRequest{Secrets: map[string]string{}}
	for i, value := range values {
		request.Secrets[string(rune('a'+i))] = value
	}
	return Message(request)
}

func TestG8Scrub(t *testing.T) {
	for name, c := range map[string]struct {
		secrets    []string
		text, want string
	}{
		"plain":                   {[]string{"hunter2"}, "bad hunter2!", "bad #!"},
		"quoted":                  {[]string{"a\"b\nc"}, `got "a\"b\nc"`, `got "#"`},
		"in a URL":                {[]string{"p@ss word"}, "GET /?x=p%40ss+word", "GET /?x=#"},
		"base64":                  {[]string{"hunter2"}, base64.StdEncoding.EncodeToString([]byte("hunter2")), "#"},
		"without its newline":     {[]string{"hunter2\n"}, "bad hunter2.", "bad #."},
		"overlapping":             {[]string{"abcdef", "defghi"}, "abcdefghi", "#"},
		"overlapping itself":      {[]string{"abab"}, "ababab", "#"},
		"a field of JSON":         {[]string{`{"private_key":"0123456789"}`}, "key 0123456789", "key #"},
		"a field beside objects":  {[]string{`{"a":{"b":{"key":"0123456789"}}}`}, "key 0123456789", "key #"},
		"a line of a file":        {[]string{"-----\nMIIEvQIBADAN\n-----"}, "at MIIEvQIBADAN", "at #"},
		"a short one, as a word":  {[]string{"1"}, "status 1 in 214 ms", "status # in 214 ms"},
		"another call's password": {nil, "mount -o vers=3,password=x,ro failed", "mount -o vers=3,password=#,ro failed"},
		"another call's token":    {nil, "eyJhbGciOiJSUzI1.eyJzdWIiOiJ4In0.c2ln expired", "# expired"},
		"an empty secret":         {[]string{""}, "no luck", "no luck"},
	} {
		if got := secretsOf(c.secrets...).Scrub(c.text); got != strings.ReplaceAll(c.want, "#", Mask) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestDigest(t *testing.T) {
	key := []byte("key")
	digest := secretsOf("x", "y").Digest(key)
	if digest != secretsOf("x", "y").Digest(key) || secretsOf().Digest(key) != "" {
		t.Error("equal secrets differ, or none have a digest")
	}
	if digest == secretsOf("y", "x").Digest(key) || digest == secretsOf("x", "y").Digest([]byte("other")) {
		t.Error("other secrets, or another key, give the same digest")
	}
}

func FuzzScrub(f *testing.F) {
	f.Add("hunter2", "mount failed: ", ": denied")
	f.Add("a\"b\\c", "password=", ",ro")
	f.Add(`{"aud":{"token":"t0k3n"}}`, "", "")
	f.Add("abab", "ab", "ab")
	f.Fuzz(func(t *testing.T, secret, before, after string) {
		// A secret that shares text with the mask can be read out of any masked text.
		if len(secret) < shortSecret || strings.ContainsAny(secret, "[]") || strings.Contains(Mask, secret) {
			return
		}
		if got := secretsOf(secret).Scrub(before + secret + after); strings.Contains(got, secret) {
			t.Errorf("%q is left in %q", secret, got)
		}
		if flag := "password=" + secret; !strings.ContainsAny(secret, `,"`) && Flags([]string{flag})[0] != "password="+Mask {
			t.Errorf("%q became %q", flag, Flags([]string{flag}))
		}
	})
}
