package journal

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	bolt "go.etcd.io/bbolt"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Journal {
	t.Helper()
	j := Open(path, unshared, quiet)
	j.AwaitOpen(time.Minute)
	return j
}

func unshared() error { return nil }

func readFile(t *testing.T, path string) (stored []Change) {
	t.Helper()
	read, err := (&file{path: path, locked: unshared, log: quiet}).read()
	must(t, err)
	for _, c := range read {
		stored = append(stored, *c)
	}
	return stored
}

func key(i int) Key { return Key{method.Publish, fmt.Sprint("vol-", i), fmt.Sprint("/target/", i)} }

// full has every stored field set.
func full(subject method.Subject) Record {
	at := time.Date(2026, 12, 1, 10, 0, 0, 0, time.UTC)
	return Record{
		Key: Key{subject, "vol", "/place"}, Boot: "boot", Touched: at,
		Intent:  Intent{Renewed: at, First: true, TargetExisted: true},
		Success: Success{At: at, Arguments: "digest", Instance: "one", Closing: true, HasSecrets: true},
		Pins:    Pins{Readonly: true, AddFlags: []string{"ro"}, RemoveFlags: []string{"rw"}},
		Open:    []wire.InstanceID{"two"}, Doubts: []wire.InstanceID{"one"}, LeftMount: true, AttachedAs: "alias",
		Details: Details{
			StagingPath: "/stage", AccessMode: policy.AccessMode_MULTI_NODE_READER_ONLY, AccessType: policy.AccessType_FILESYSTEM,
			FsType: "ext4", VolumeContext: `{"key":"value"}`,
		},
	}
}

func TestG10WhatARestartAndARebootKeep(t *testing.T) {
	for _, c := range []struct {
		subject method.Subject
		boot    string
		forgets bool
	}{{method.Stage, "boot", false}, {method.Stage, "next", true}, {method.Attach, "next", false}} {
		f := &file{path: filepath.Join(t.TempDir(), "journal"), locked: unshared}
		want := full(c.subject)
		want.Success.Secrets = "keyed hash"
		must(t, errors.Join(f.Commit([]Change{{Driver: "d", Record: want}}), f.Close()))
		j := New(Discard{}, readFile(t, f.path), c.boot, quiet)
		want.Intent.First = false // it has no lease
		want.Open, want.Doubts, want.Success.Secrets = nil, []wire.InstanceID{"one", "two"}, ""
		if c.forgets {
			want.Intent, want.Success, want.Pins, want.Doubts = Intent{}, Success{}, Pins{}, nil
		}
		if diff := cmp.Diff(want, j.Book("d").Get(want.Key)); diff != "" || j.Book("other").Len() != 0 {
			t.Errorf("%+v (-want +got):\n%s", c, diff)
		}
		must(t, j.Close())
	}
}

func TestG10CleanShutdownEndsFirstIntents(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j := open(t, path)
	must(t, j.Book("d").Apply(key(0), AttemptSent{Intent: Intent{Renewed: time.Now(), First: true}}).Wait(time.Minute))
	must(t, j.Close())
	j = open(t, path)
	if intent := j.Book("d").Get(key(0)).Intent; intent.IsZero() || intent.First {
		t.Errorf("the intent is %+v", intent)
	}
	must(t, j.Close())
}

// Damage either loses everything or nothing: a success never turns back into its intent.
func TestG10Damage(t *testing.T) {
	const records = 60
	path := filepath.Join(t.TempDir(), "journal")
	j := open(t, path)
	for i := range records {
		j.Book("d").Apply(key(i), AttemptSent{Intent: Intent{Renewed: time.Now(), First: true}})
	}
	must(t, j.Book("d").Flush(key(records-1)).Wait(time.Minute))
	for i := range records {
		j.Book("d").Apply(key(i), Succeeded{Success: Success{At: time.Now()}})
	}
	must(t, j.Close())
	whole, err := os.ReadFile(path)
	must(t, err)

	page, random := os.Getpagesize(), rand.New(rand.NewPCG(1, 2))
	used := len(bytes.TrimRight(whole, "\x00"))
	damaged := map[string][]byte{"text": []byte("not a journal"), "a flipped record": bytes.ReplaceAll(whole, []byte("vol-7"), []byte("vol-8"))}
	for at := 0; at < used; at += page {
		scrambled := bytes.Clone(whole)
		for i := range page {
			scrambled[at+i] = byte(random.Uint32())
		}
		damaged[fmt.Sprint("cut at ", at)], damaged[fmt.Sprint("scrambled at ", at)] = whole[:at], scrambled
	}
	lost := 0
	for name, content := range damaged {
		path := filepath.Join(t.TempDir(), "journal")
		must(t, os.WriteFile(path, content, 0o600))
		j := open(t, path)
		all := j.Book("d").All()
		if aside, err := os.ReadFile(path + ".damaged"); err == nil && len(all) == 0 && bytes.Equal(aside, content) {
			lost++
		} else if len(all) != records {
			t.Errorf("%s: %d records, and the file is not kept aside", name, len(all))
		}
		for _, r := range all {
			if r.Success.IsZero() {
				t.Errorf("%s: %v has lost its success", name, r.Key)
			}
		}
		must(t, errors.Join(j.Book("d").Apply(key(0), Assumed{}).Wait(time.Minute), j.Close()))
	}
	if lost < len(damaged)/2 {
		t.Errorf("only %d of %d files were found damaged", lost, len(damaged))
	}
}

func TestG10NewerFormatIsMovedAside(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	must(t, open(t, path).Close())
	db, err := bolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte(metaBucket)).Put([]byte(versionKey), []byte("2")) }))
	if _, err := (&file{path: path, locked: unshared}).read(); err == nil {
		t.Error("a locked journal was opened, or taken for damaged")
	}
	must(t, db.Close())
	must(t, open(t, path).Close())
	_, err = os.Stat(path + ".newer")
	must(t, err)
}

func TestJournalStartsOnceItsFolderExists(t *testing.T) {
	path := filepath.Join(t.TempDir(), "later", "journal")
	j := open(t, path)
	if j.Book("d").Apply(key(0), Assumed{}).Wait(time.Minute) == nil {
		t.Error("a write into no folder succeeded")
	}
	must(t, os.Mkdir(filepath.Dir(path), 0o700))
	j.Book("d").Apply(key(1), Assumed{})
	must(t, j.Close())
	if stored := readFile(t, path); len(stored) != 2 {
		t.Errorf("stored %v", stored)
	}
}

type slowDisk struct{ Discard }

func (slowDisk) Commit([]Change) error {
	time.Sleep(time.Millisecond)
	return nil
}

func TestConcurrentWritesShareCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if commits := commitsFor100Writers(t, slowDisk{}); commits > 2 {
			t.Errorf("%d commits", commits)
		}
	})
}

// A commit that ends before the runtime hands the thread on gives other writers no time to gather.
func TestWritesShareCommitsOnOneThread(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		if commits := commitsFor100Writers(t, Discard{}); commits > 20 {
			t.Errorf("%d commits", commits)
		}
	})
}

func commitsFor100Writers(t *testing.T, disk Store) uint64 {
	t.Helper()
	j := New(disk, nil, "boot", quiet)
	var writers sync.WaitGroup
	for i := range 100 {
		writers.Go(func() {
			if err := j.Book("d").Apply(key(i), Assumed{}).Wait(time.Second); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	must(t, j.Close())
	return j.Commits()
}
