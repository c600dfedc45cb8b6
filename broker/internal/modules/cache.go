package modules

import (
	"context"
	"time"

	"github.com/csiward/csiward/plugins"
)

const checkCacheEvery = 500 * time.Millisecond

// openWasm loads a module through the cache for as long as the cache's disk answers.
// Compiling can take many seconds, so time alone does not show that a load hangs.
func (p *Pool) openWasm(ctx context.Context, path string, o plugins.Options) (plugins.Module, error) {
	cached := o
	cached.CacheDir = p.cacheDir
	if p.CacheAnswers == nil {
		return plugins.OpenWasm(ctx, path, cached)
	}
	if !p.CacheAnswers() {
		return plugins.OpenWasm(ctx, path, o)
	}

	var module plugins.Module
	done := make(chan error, 1)
	go func() {
		var err error
		module, err = plugins.OpenWasm(ctx, path, cached)
		done <- err
	}()
	for answers := true; answers; answers = p.CacheAnswers() {
		select {
		case err := <-done:
			return module, err
		case <-time.After(checkCacheEvery):
		}
	}
	p.log.Warn("the cache of compiled modules does not answer; compiling without it", "module", path)
	go func() {
		if <-done == nil {
			_ = module.Close() // nothing has used it
		}
	}()
	return plugins.OpenWasm(ctx, path, o)
}
