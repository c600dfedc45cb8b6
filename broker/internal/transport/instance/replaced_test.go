package instance

import "testing"

func TestOnlyAnInstanceThatANewerOneOutlivesIsReplaced(t *testing.T) {
	r := newRig(t)
	older := r.driver("a", nil)
	r.serve(Config{})
	newer := r.driver("b", nil)
	r.awaitState(newer, Serving)
	for _, d := range []*driver{older, newer} {
		d.Stop()
		r.eventually("the instance to be gone", func() bool { return r.Gone(d.id) })
	}
	if !r.Replaced(older.id) || r.Replaced(newer.id) {
		t.Errorf("replaced: the older %t, the newer %t", r.Replaced(older.id), r.Replaced(newer.id))
	}
}
