package tape

import (
	"fmt"
	"testing"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

func taped(name, request string) *Call {
	return &Call{Method: method.Find(name), Request: []byte(request), Began: time.Now(), Times: 1}
}

func TestRepeatsFoldAndReadsAreForgottenFirst(t *testing.T) {
	var tape Tape
	tape.add("name", "id", taped(policy.CreateVolume, ""))
	for range 1000 {
		tape.add("id", "", taped(policy.NodePublishVolume, "same"))
	}
	for i := range 100 {
		tape.add("id", "", taped(policy.NodeGetVolumeStats, fmt.Sprint(i)))
	}
	calls, missing := tape.Calls("id")
	if len(calls) != 1+maxCalls || calls[0].Method.Name != policy.CreateVolume || calls[1].Times != 1000 || missing != 100-(maxCalls-1) {
		t.Errorf("it holds %d calls and misses %d; the first two are %+v", len(calls), missing, calls[:2])
	}
}

func TestTheTapeIsBounded(t *testing.T) {
	var tape Tape
	for i := range 20_000 {
		tape.add(fmt.Sprint(i%5000), fmt.Sprint("id", i), taped(policy.CreateVolume, fmt.Sprintf("%*d", i%3000, i)))
	}
	held := 0
	for _, v := range tape.volumes.All() {
		for _, c := range v.calls {
			held += c.size()
		}
	}
	if held > maxBytes || held < maxBytes/2 {
		t.Errorf("it holds %d bytes in %d volumes", held, tape.volumes.Len())
	}
	if calls, _ := tape.Calls("4999"); len(calls) != 1 {
		t.Errorf("the latest volume has %d calls", len(calls))
	}
}

func TestRepeatsFoldWhateverOrderTheirLabelsAreEncodedIn(t *testing.T) {
	var tape Tape
	for range 100 {
		c := taped(policy.NodePublishVolume, "same")
		c.Shown.open = &policy.Facts{PersistentVolume: &policy.PersistentVolume{Labels: map[string]string{"a": "1", "b": "2", "c": "3"}}}
		c.Shown.seal()
		tape.add("id", "", c)
	}
	if calls, missing := tape.Calls("id"); len(calls) != 1 || missing != 0 {
		t.Errorf("it has %d calls and misses %d", len(calls), missing)
	}
}
