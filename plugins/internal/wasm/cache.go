package wasm

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/tetratelabs/wazero"

	"github.com/csiward/csiward/internal/wait"
)

const (
	maxCached   = 16 // modules; the least recently loaded go first
	maxLockWait = time.Minute
)

// entry is the cache's folder for one digest. wazero checks only part of what
// it stores, and runs it as machine code, so our own checksum covers all of it.
type entry struct{ dir string }

func (e entry) codeDir() string      { return filepath.Join(e.dir, "code") }
func (e entry) checksumFile() string { return filepath.Join(e.dir, "seal") }

// compileCached returns both code and an error if the module compiled but could not be cached.
func compileCached(ctx context.Context, module []byte, cacheDir string) (*code, error) {
	digest := sha256.Sum256(module)
	e := entry{filepath.Join(cacheDir, "wasm", hex.EncodeToString(digest[:]))}
	lock, err := e.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	if !e.intact() {
		if err := errors.Join(os.RemoveAll(e.codeDir()), os.RemoveAll(e.checksumFile())); err != nil {
			return nil, err
		}
	}
	cache, err := wazero.NewCompilationCacheWithDir(e.codeDir())
	if err != nil {
		return nil, err
	}
	c, err := compileInto(ctx, module, cache)
	if err != nil {
		if ctx.Err() == nil {
			_ = os.RemoveAll(e.dir)
		}
		return nil, err
	}
	_ = os.Chtimes(e.dir, time.Time{}, time.Now())
	prune(filepath.Dir(e.dir))
	return c, e.writeChecksum()
}

// lock makes a second load of one module wait for the first one's code.
func (e entry) lock(ctx context.Context) (io.Closer, error) {
	if err := os.MkdirAll(e.dir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(e.dir)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, maxLockWait)
	defer cancel()
	// A filesystem without locks still caches.
	for errors.Is(syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return nil, errors.Join(fmt.Errorf("%s is locked: %w", e.dir, err), dir.Close())
		}
	}
	return dir, nil
}

func (e entry) intact() bool {
	stored, err := os.ReadFile(e.checksumFile())
	if err != nil {
		return false
	}
	sum, err := e.sum()
	return err == nil && sum == string(stored)
}

func (e entry) writeChecksum() error {
	sum, err := e.sum()
	if err != nil {
		return err
	}
	if stored, _ := os.ReadFile(e.checksumFile()); string(stored) == sum {
		return nil
	}
	return os.WriteFile(e.checksumFile(), []byte(sum), 0o600)
}

// sum guards against damage, not against someone who can write the cache.
func (e entry) sum() (string, error) {
	sum, files := crc32.NewIEEE(), os.DirFS(e.codeDir())
	err := fs.WalkDir(files, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() {
			return err
		}
		f, err := files.Open(name)
		if err != nil {
			return err
		}
		_, err = io.Copy(sum, f)
		return errors.Join(err, f.Close())
	})
	return hex.EncodeToString(sum.Sum(nil)), err
}

// prune removes all but the most recently loaded entries. It ignores errors, which cost only space.
func prune(dir string) {
	entries, _ := os.ReadDir(dir)
	var infos []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && len(e.Name()) == hex.EncodedLen(sha256.Size) {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range infos[min(len(infos), maxCached):] {
		_ = os.RemoveAll(filepath.Join(dir, info.Name()))
	}
}
