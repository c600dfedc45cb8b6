package evidence

import (
	"encoding/base64"
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// maxPage is the most volumes in a page: far below the 4 MiB at which callers fail.
	maxPage = 1000
	// A token is this prefix and a position. The broker keeps nothing for it, so
	// it survives restarts and changes between pages.
	tokenPrefix = "csiward:"
)

// position is how far a listing has got.
type position struct {
	// after is the last volume ID given out, and offset the number of entries.
	after   string
	offset  int32
	beganMs int64
}

func (p position) token() string {
	return fmt.Sprintf("%s%s:%d:%d", tokenPrefix, base64.RawURLEncoding.EncodeToString([]byte(p.after)), p.offset, p.beganMs)
}

// parseToken takes the empty token for the start of a new listing.
func parseToken(token string) (p position, ok bool) {
	p.beganMs = time.Now().UnixMilli()
	rest, ours := strings.CutPrefix(token, tokenPrefix)
	encoded, numbers, _ := strings.Cut(rest, ":")
	after, err := base64.RawURLEncoding.DecodeString(encoded)
	if p.after = string(after); err == nil && ours {
		_, err = fmt.Sscanf(numbers, "%d:%d", &p.offset, &p.beganMs)
	}
	return p, token == "" || ours && err == nil && p.offset >= 0
}

// page returns the attachments of the volumes that follow the token. Its work is
// in proportion to the page, not to all attachments.
func (s Source) page(token string, volumes int) *policy.Attachments {
	at, ok := parseToken(token)
	if !ok {
		return &policy.Attachments{BadToken: true}
	}
	if volumes <= 0 || volumes > maxPage {
		volumes = maxPage
	}
	p := &policy.Attachments{Offset: at.offset, ListingMs: at.beganMs, JournalOnly: s.journalOnly()}
	var listed []*policy.Attachment
	if !p.JournalOnly {
		listed, p.Unread = s.VolumeAttachments.Listing()
	}
	known := !p.JournalOnly && p.Unread == ""
	// To count the entries of the other pages would take as long as to list them.
	p.Total = int32(max(len(listed), s.Book.Len())) //nolint:gosec // memory ends long before
	// A stretch can come out short, since not every record is of a live attachment.
	for from, stretch := at.after, volumes+1; ; {
		entries, end := s.stretch(listed, known, from, stretch)
		for _, a := range entries {
			if a.VolumeId != at.after {
				if volumes--; volumes < 0 {
					p.NextToken = at.token()
					return p
				}
			}
			p.Entries, at.after, at.offset = append(p.Entries, a), a.VolumeId, at.offset+1
		}
		if from = end; end == "" {
			if token == "" {
				p.Total = at.offset
			}
			return p
		}
	}
}

// stretch returns the attachments of the next count volumes that the cluster or
// the journal names. end is the last of those volumes, or empty if none follows.
func (s Source) stretch(listed []*policy.Attachment, known bool, after string, count int) (entries []*policy.Attachment, end string) {
	past := func(volume string) int {
		return sort.Search(len(listed), func(i int) bool { return listed[i].VolumeId > volume })
	}
	volumes := slices.Clone(s.Book.VolumesAfter(after, count))
	for i, n := past(after), 0; i < len(listed) && n < count; i, n = past(listed[i].VolumeId), n+1 {
		volumes = append(volumes, listed[i].VolumeId)
	}
	slices.Sort(volumes)
	if volumes = slices.Compact(volumes); len(volumes) == 0 {
		return nil, ""
	}
	if len(volumes) >= count {
		volumes, end = volumes[:count], volumes[count-1]
	}
	var records []journal.Record
	for _, volume := range volumes {
		records = append(records, s.Book.Volume(volume)...)
	}
	// Of an attachment whose volume is not known, only the node matters.
	ofAnyVolume := slices.CompactFunc(slices.Clone(listed[:past("")]), func(a, b *policy.Attachment) bool { return a.NodeId == b.NodeId })
	ofThese := listed[past(after):past(volumes[len(volumes)-1])]
	return s.merge(slices.Concat(ofAnyVolume, ofThese), known, records), end
}
