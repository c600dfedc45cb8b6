package listings

import (
	"fmt"
	"testing"
	"time"
)

func TestTheOldestRepliesMakeRoom(t *testing.T) {
	for name, c := range map[string]struct{ count, size int }{"by count": {maxKept + 1, 1}, "by size": {3, maxBytes / 2}} {
		var s Store
		body := make([]byte, c.size)
		for i := range c.count {
			s.Keep(fmt.Sprint(i), body, time.Hour)
		}
		for i := range c.count {
			if _, found := s.Take(fmt.Sprint(i)); found != (i > 0) {
				t.Errorf("%s: reply %d is kept: %t", name, i, found)
			}
		}
	}
}

func TestADamagedReplyIsPassedOnAsItIs(t *testing.T) {
	var s Store
	const damaged = "\x0a\x01a\x0a\x7fshort"
	if page := s.First([]byte(damaged), Paging{Bytes: 4, Keep: time.Hour}); string(page) != damaged || s.all.Len() > 0 {
		t.Errorf("got %q, and %d replies are kept", page, s.all.Len())
	}
}
