// Package listings keeps the replies to ListVolumes and ListSnapshots that no
// caller has heard yet, whole or in part. It is held in memory and bounded.
package listings

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/internal/lru"
)

const (
	// Both replies have these field numbers.
	entriesField, tokenField protowire.Number = 1, 2

	tokenPrefix = "csiward-page:"
	maxKept     = 64
	// maxBytes has room for the largest reply, and for its first page.
	maxBytes = wire.MaxMessage + 8<<20
)

// Store holds one driver's replies. The zero value is ready for use.
type Store struct {
	mu  sync.Mutex
	all lru.Map[string, *kept]
}

type kept struct {
	body   []byte
	expiry *time.Timer
}

// Paging says how a reply is cut.
type Paging struct {
	// Owner stands for the method and the secrets. Only the same may fetch further pages.
	Owner string
	// Bytes and Entries bound a page. 0 means no bound.
	Bytes, Entries int
	// Keep is how long the next page waits for its caller.
	Keep time.Duration
}

// Keep stores a reply for the next [Store.Take] with this key.
func (s *Store) Keep(key string, body []byte, keep time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(key)
	k := &kept{body: body}
	k.expiry = time.AfterFunc(keep, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if now, _ := s.all.Get(key); now == k {
			s.all.Delete(key)
		}
	})
	s.all.MaxEntries, s.all.MaxBytes, s.all.Dropped = maxKept, maxBytes, func(_ string, old *kept) { old.expiry.Stop() }
	s.all.Put(key, k, len(body))
}

// Take hands over a stored reply, once.
func (s *Store) Take(key string) (body []byte, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.remove(key)
}

// First returns the reply or, if that is too large, its first page.
func (s *Store) First(body []byte, p Paging) []byte {
	if p.Bytes == 0 || len(body) <= p.Bytes {
		return body
	}
	id := rand.Text()
	page, last := cut(body, id, 0, p)
	if !last {
		s.Keep(p.Owner+id, body, p.Keep)
	}
	return page
}

// IsToken reports whether the token is one of a store's, and not the driver's.
func IsToken(token string) bool { return strings.HasPrefix(token, tokenPrefix) }

// Next returns the page that the token names. The last page frees the reply.
func (s *Store) Next(token string, p Paging) (page []byte, found bool) {
	id, number, _ := strings.Cut(strings.TrimPrefix(token, tokenPrefix), ":")
	skip, err := strconv.Atoi(number)
	s.mu.Lock()
	defer s.mu.Unlock()
	k, _ := s.all.Get(p.Owner + id)
	if k == nil || err != nil || skip < 0 {
		return nil, false
	}
	k.expiry.Reset(p.Keep)
	page, last := cut(k.body, id, skip, p)
	if last {
		s.remove(p.Owner + id)
	}
	return page, true
}

// cut returns the page that follows the first skip entries. Entries keep their
// bytes. The last page carries the reply's other fields, with the driver's own token.
func cut(body []byte, id string, skip int, p Paging) (page []byte, last bool) {
	var others []byte
	room := p.Bytes - p.Bytes/64 // the rest is for the token
	for seen, rest := 0, body; len(rest) > 0; {
		number, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			return append(page, rest...), true // the caller finds the same damage as in the whole
		}
		field := rest[:size]
		rest = rest[size:]
		if number != entriesField {
			others = append(others, field...)
			continue
		}
		if taken := seen - skip; taken > 0 && (taken == p.Entries || p.Bytes > 0 && len(page)+size > room) {
			page = protowire.AppendTag(page, tokenField, protowire.BytesType)
			return protowire.AppendString(page, fmt.Sprintf("%s%s:%d", tokenPrefix, id, seen)), false
		}
		if seen++; seen > skip {
			page = append(page, field...)
		}
	}
	return append(page, others...), true
}

func (s *Store) remove(key string) (body []byte, found bool) {
	k, found := s.all.Get(key)
	if !found {
		return nil, false
	}
	k.expiry.Stop()
	s.all.Delete(key)
	return k.body, true
}
