package journal

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestABookIsIncompleteUntilTheDamagedFileIsDeleted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal.db")
	if err := os.WriteFile(path, []byte("no journal"), 0o600); err != nil {
		t.Fatal(err)
	}
	for run := range 2 {
		j := Open(path, func() error { return nil }, slog.New(slog.DiscardHandler))
		for book := j.Book("d"); j.Problem() != nil; time.Sleep(time.Millisecond) {
			if j.CheckLost(); book.Incomplete() == nil {
				t.Fatalf("run %d takes the book for whole while it starts", run)
			}
		}
		j.AwaitOpen(time.Minute)
		if j.CheckLost(); j.Book("d").Incomplete() == nil {
			t.Fatalf("run %d takes the book for whole", run)
		}
		if run == 1 {
			err := os.Remove(path + damagedSuffix)
			if j.CheckLost(); err != nil || j.Book("d").Incomplete() != nil {
				t.Errorf("with the file deleted: %v, %v", err, j.Book("d").Incomplete())
			}
		}
		if err := j.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
