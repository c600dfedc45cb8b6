package listings

import (
	"bytes"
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

func TestOnlyAReplyOverTheLimitIsCutAndEachPageFitsWithItsToken(t *testing.T) {
	const entry = "\x0a\x02id"
	var s Store
	limit := Paging{Bytes: 4 << 20, Keep: time.Hour}
	fits := bytes.Repeat([]byte(entry), limit.Bytes/len(entry))
	if page := s.First(fits, limit); len(page) != len(fits) || s.all.Len() > 0 {
		t.Errorf("a reply that its caller can take was cut to %d bytes", len(page))
	}
	if page := s.First(append(fits, entry...), limit); len(page) > limit.Bytes || !bytes.Contains(page, []byte(tokenPrefix)) {
		t.Errorf("the first page has %d bytes, or no token", len(page))
	}
}

func TestADamagedReplyIsPassedOnAsItIs(t *testing.T) {
	var s Store
	const damaged = "\x0a\x01a\x0a\x7fshort"
	if page := s.First([]byte(damaged), Paging{Bytes: 4, Keep: time.Hour}); string(page) != damaged || s.all.Len() > 0 {
		t.Errorf("got %q, and %d replies are kept", page, s.all.Len())
	}
}
