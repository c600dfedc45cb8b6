package operation_test

import (
	"log/slog"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// BenchmarkTape shows what keeping a repeated publish with a secret for a replay adds to it.
func BenchmarkTape(b *testing.B) {
	request := publish()
	request.Secrets, request.VolumeContext = map[string]string{"key": "hunter2"}, map[string]string{"server": "nfs.example.com"}
	body, _ := proto.Marshal(request)
	for name, kept := range map[string]*tape.Tape{"without": nil, "with": {}} {
		b.Run(name, func(b *testing.B) {
			records, driver := journal.New(journal.Discard{}, nil, "boot", slog.New(slog.DiscardHandler)), newNode()
			defer records.Close()
			core := operation.New(operation.Config{Instances: driver, Book: records.Book("d"), Mounts: driver, Observer: &history.Recorder{}, Tape: kept})
			b.ReportAllocs()
			for b.Loop() {
				core.Unary(b.Context(), method.Find(policy.NodePublishVolume), body)
				driver.sent, driver.routes = nil, nil
			}
		})
	}
}
