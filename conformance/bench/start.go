package main

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/csiward/csiward/conformance/internal/harness"
)

// timeFirstCall starts a broker on an empty state directory, so that it has to compile its modules.
func (b *bench) timeFirstCall(ctx context.Context) error {
	const what = "seconds to the first answer"
	b.heading("A start with two observing Go modules, and nothing compiled")
	if b.goModule == "" {
		b.unmeasured(what, "no module")
		return nil
	}
	defer b.closeFrom(len(b.cleanups))
	file, err := filepath.Abs(b.goModule)
	if err != nil {
		return err
	}
	module := fmt.Sprintf("{wasm: %q, mode: observe, settings: %s}", file, moduleSettings)
	began := time.Now()
	r, err := b.startBroker(ctx, brokerSpec{name: "csiward", policies: []string{module, module}})
	if err != nil {
		return err
	}
	if err := publish(ctx, r, b.mounted[0]); err != nil {
		return err
	}
	b.target(what, time.Since(began).Seconds(), 2)
	err = harness.Wait(ctx, "the modules", func() (bool, error) {
		_, unready := r.process.Command(ctx, "health", "--ready")
		return unready == nil, nil
	})
	b.figure("seconds until it is ready", time.Since(began).Seconds())
	return err
}
