package journal

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/redact"
	"github.com/csiward/csiward/plugins/policy"
)

// CSI allows a map 4 KiB and a string 128 bytes, and Linux a path 4 KiB. Drivers
// go beyond that, so these limits on what a record keeps of a request are wider.
const (
	maxContext = 16 << 10
	maxText    = 8 << 10
)

var errKeyTooLong = errors.New("the volume ID, path or node ID is longer than the 8 KiB that the journal keeps")

func (k Key) fits() bool { return len(k.Volume) <= maxText && len(k.Location) <= maxText }

// ifFits returns text, or nothing if it is too long to keep: a part of it could match what the whole does not.
func ifFits(text string) string {
	if len(text) > maxText {
		return ""
	}
	return text
}

// Context is a volume context as the text of a JSON object, which takes half the
// memory of a map. Only a teardown and the watch read it.
type Context string

// In memory one byte, which JSON never holds, stands for the start of each of kubelet's keys.
const kubeletPrefix, kubeletMark = `"csi.storage.k8s.io/`, "\x01"

func abbreviated(text []byte) Context {
	return Context(bytes.ReplaceAll(text, []byte(kubeletPrefix), []byte(kubeletMark)))
}

func (c Context) text() []byte {
	return bytes.ReplaceAll([]byte(c), []byte(kubeletMark), []byte(kubeletPrefix))
}

// ContextOf masks the credentials (G8), and keeps as many whole entries as fit maxContext, the shortest first.
func ContextOf(entries map[string]string) Context {
	entries, _ = redact.Settings(entries)
	const punctuation = len(`"":"",`)
	size := func(key string) int { return len(key) + len(entries[key]) + punctuation }
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(entries)), func(key string) bool { return size(key) > maxContext })
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(cmp.Compare(size(a), size(b)), cmp.Compare(a, b)) })
	kept, room := map[string]string{}, maxContext
	for _, key := range keys {
		if room -= size(key); room < 0 {
			break
		}
		kept[key] = entries[key]
	}
	if len(kept) == 0 {
		return ""
	}
	text, _ := json.Marshal(kept) // a map of strings always encodes
	return abbreviated(text)
}

// Map returns the entries, or nil if there are none.
func (c Context) Map() (entries map[string]string) {
	_ = json.Unmarshal(c.text(), &entries) // only the empty context is no JSON object
	return entries
}

// MarshalJSON returns the object itself. The empty context must be omitted.
func (c Context) MarshalJSON() ([]byte, error) { return c.text(), nil }

// UnmarshalJSON keeps the object's text.
func (c *Context) UnmarshalJSON(text []byte) error {
	*c = abbreviated(text)
	return nil
}

// dropCredentials takes out of a stored record what an earlier release kept of
// the credentials in its request, and reports whether there were any.
func (r *Record) dropCredentials() (had bool) {
	if entries, found := redact.Settings(r.VolumeContext.Map()); found {
		r.VolumeContext, had = ContextOf(entries), true
	}
	if stored := r.Success.StageRequest; stored != "" {
		body, _ := base64.StdEncoding.DecodeString(stored) // the record has a checksum
		if call.SecretsOf(method.Find(policy.NodeStageVolume), body).Any() {
			r.Success.StageRequest, had = "", true
		}
	}
	if had {
		r.Success.Arguments = "" // a guess at a password could be tried against this hash
	}
	return had
}
