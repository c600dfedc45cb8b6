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

// compileCached returns both code and an error if the module compiled but could not be cached. wazero checks only
// part of what it stores, and runs it as machine code, so our own checksum, the seal, covers all of it.
func compileCached(ctx context.Context, module []byte, cacheDir string) (*code, error) {
	entry := filepath.Join(cacheDir, "wasm", fmt.Sprintf("%x", sha256.Sum256(module)))
	codeDir, sealFile := filepath.Join(entry, "code"), filepath.Join(entry, "seal")
	lock, err := lockEntry(ctx, entry)
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	seal, _ := os.ReadFile(sealFile) // an empty one matches no code
	if sum, err := checksum(codeDir); err != nil || sum != string(seal) {
		seal = nil
		if err := errors.Join(os.RemoveAll(codeDir), os.RemoveAll(sealFile)); err != nil {
			return nil, err
		}
	}
	cache, err := wazero.NewCompilationCacheWithDir(codeDir)
	if err != nil {
		return nil, err
	}
	c, err := compileInto(ctx, module, cache)
	if err != nil {
		if ctx.Err() == nil {
			_ = os.RemoveAll(entry)
		}
		return nil, err
	}
	_ = os.Chtimes(entry, time.Time{}, time.Now())
	prune(filepath.Dir(entry))
	sum, err := checksum(codeDir)
	if err == nil && sum != string(seal) {
		err = os.WriteFile(sealFile, []byte(sum), 0o600)
	}
	return c, err
}

// lockEntry makes a second load of one module wait for the first one's code.
func lockEntry(ctx context.Context, entry string) (io.Closer, error) {
	if err := os.MkdirAll(entry, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(entry)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, maxLockWait)
	defer cancel()
	// A filesystem without locks still caches.
	for errors.Is(syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return nil, errors.Join(fmt.Errorf("%s is locked: %w", entry, err), dir.Close())
		}
	}
	return dir, nil
}

// checksum guards against damage, not against someone who can write the cache.
func checksum(dir string) (string, error) {
	sum, files := crc32.NewIEEE(), os.DirFS(dir)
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
