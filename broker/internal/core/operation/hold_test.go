package operation_test

import (
	"log/slog"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// BenchmarkHold shows what hold adds to a repeated publish on a healthy driver.
func BenchmarkHold(b *testing.B) {
	body, _ := proto.Marshal(publish())
	for name, uses := range map[string][]string{"without": {"retry", "rollback"}, "with": {"retry", "rollback", "hold"}} {
		b.Run(name, func(b *testing.B) {
			var all []chain.Policy
			for _, use := range uses {
				module, err := plugins.OpenBuiltin(policies.New(use), plugins.Options{Config: &policy.Config{SeesMounts: true, Methods: method.Names()}})
				if err != nil {
					b.Fatal(err)
				}
				all = append(all, chain.Policy{Name: use, Module: module})
			}
			records, driver := journal.New(journal.Discard{}, nil, "boot", slog.New(slog.DiscardHandler)), newNode()
			defer records.Close()
			core := operation.New(operation.Config{Instances: driver, Book: records.Book("d"), Mounts: driver, Observer: &history.Recorder{}})
			core.Use(operation.Setup{Chain: chain.New(all, nil), SeesMounts: true})
			b.ReportAllocs()
			for b.Loop() {
				core.Unary(b.Context(), method.Find(policy.NodePublishVolume), body)
				driver.sent, driver.routes = nil, nil
			}
		})
	}
}
