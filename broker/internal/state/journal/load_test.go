package journal

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
)

// BenchmarkOpen reads 100,000 publishes.
func BenchmarkOpen(b *testing.B) {
	const records = 100_000
	path, changes := filepath.Join(b.TempDir(), "journal"), make([]Change, records)
	for i := range changes {
		id := fmt.Sprintf("pvc-%036d", i)
		changes[i] = Change{Driver: "d", Record: Record{
			Key:     Key{method.Publish, id, "/var/lib/kubelet/pods/" + id + "/volumes/kubernetes.io~csi/" + id + "/mount"},
			Touched: time.Now(), Success: Success{At: time.Now(), Arguments: id[:32], Instance: "one"},
			Details: Details{StagingPath: "/var/lib/kubelet/plugins/kubernetes.io/csi/" + id + "/globalmount", VolumeContext: ContextOf(map[string]string{"name": id})},
		}}
	}
	if err := (&file{path: path, locked: unshared}).Commit(changes); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		j := Open(path, unshared, quiet)
		j.AwaitOpen(time.Minute)
		if got, err := j.Book("d").Len(), j.Close(); got != records || err != nil {
			b.Fatalf("%d records, %v", got, err)
		}
	}
}
