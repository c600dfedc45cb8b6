package journal

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/wire"
)

func TestG10AStoredIntentWithoutALeaseIsNotFirst(t *testing.T) {
	stored := Record{Key: key(0), Boot: "boot", Intent: Intent{Renewed: time.Now(), First: true}}
	j := New(Discard{}, []Change{{Driver: "d", Record: stored}}, "boot", quiet)
	if j.Book("d").Get(key(0)).Intent.First {
		t.Error("it is first")
	}
	must(t, j.Close())
}

func TestOnlyTheLeaseStoresThatAnIntentIsFirst(t *testing.T) {
	var read Change
	must(t, json.Unmarshal(encode(Change{Lease: time.Hour, Record: Record{Intent: Intent{Renewed: time.Now(), First: true}}})[crc32.Size:], &read))
	if read.Record.Intent.First || read.Lease != time.Hour {
		t.Errorf("stored as %+v", read)
	}
}

func TestALateReadYieldsToTheCallsSinceTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const untouched, tornDown, failedRepeat, succeeded, open = 0, 1, 2, 3, 4
		boot, pins := SimulatedBoot("boot"), Pins{Readonly: true}
		var stored []*Change
		for i := range open {
			stored = append(stored, &Change{Driver: "d", Record: Record{
				Key: key(i), Boot: boot.ID, Success: Success{At: time.Now()}, Pins: pins, Removing: []wire.InstanceID{"old"},
			}})
		}
		stored = append(stored, &Change{Driver: "d", Lease: boot.Uptime() + leaseTime, Record: Record{Key: key(open), Boot: boot.ID, Intent: Intent{Renewed: time.Now()}}})
		j := Start(Discard{}, func() ([]*Change, error) {
			time.Sleep(5 * time.Second)
			return stored, nil
		}, boot, quiet)
		j.Serving()
		book := j.Book("d")
		book.Supersede(key(tornDown))
		book.Apply(key(failedRepeat), AttemptSent{Instance: "new"})
		if book.Apply(key(succeeded), Succeeded{Success: Success{At: time.Now()}}).Wait(time.Minute) == nil || book.LeaseLeft(key(succeeded)) < leaseTime {
			t.Error("an unread journal was written, or taken to hold no lease")
		}
		time.Sleep(6 * time.Second)
		for i, want := range map[int]bool{untouched: true, tornDown: false, failedRepeat: true, succeeded: false} {
			if r := book.Get(key(i)); r.Pins.Equal(pins) != want || r.Exists() != (i != tornDown) || r.Exists() && len(r.Removing) != 1 {
				t.Errorf("record %d is %+v", i, r)
			}
		}
		if book.Get(key(open)).Intent.First || book.LeaseLeft(key(open)) != 0 || j.Problem() != nil {
			t.Errorf("the late intent is %+v, and the problem %v", book.Get(key(open)).Intent, j.Problem())
		}
		must(t, j.Close())
	})
}

func TestADeletedFileIsMadeAgainWithEveryRecord(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j := open(t, path)
	for i := range piece + 1 {
		j.Book("d").Apply(key(i), Assumed{})
	}
	_ = j.Book("d").Flush(key(piece)).Wait(time.Minute) // a slow machine only puts the write off
	must(t, os.Remove(path))
	j.Book("d").Apply(key(piece+1), Assumed{})
	_ = j.Close() // it may stop waiting first
	<-j.done
	for deadline := time.Now().Add(time.Minute); len(readFile(t, path)) != piece+2; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the file has %d records", len(readFile(t, path)))
		}
	}
}

func TestAContextKeepsItsShortestEntries(t *testing.T) {
	entries := map[string]string{"tier": "gold"}
	for i := range 100 {
		entries[fmt.Sprint("key-", i)] = strings.Repeat("x", 1000)
	}
	if kept := ContextOf(entries); len(kept) > maxContext+1 || len(kept) < maxContext/2 || kept.Map()["tier"] != "gold" {
		t.Errorf("%d bytes are kept, and tier is %q", len(kept), kept.Map()["tier"])
	}
}
