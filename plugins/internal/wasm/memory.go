package wasm

import (
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/tetratelabs/wazero/experimental"
)

const maxMemory = 4 << 30 // all that 32 bits address

// memoryLimit accounts for the memory of one module's instances.
type memoryLimit struct {
	each int64
	used atomic.Int64
}

// totalReached reports whether the instances together use maxIdle times the limit
// for one. Starting more would let a greedy module exhaust the broker's memory.
func (l *memoryLimit) totalReached() bool { return l.used.Load() >= maxIdle*l.each }

func (l *memoryLimit) String() string { return size(l.each) }

func size(bytes int64) string { return fmt.Sprintf("%.4g MiB", float64(bytes)/(1<<20)) }

// memory is one instance's linear memory. It lies outside the Go heap, so that
// growing copies nothing and a dropped instance's pages go back at once.
type memory struct {
	limit    *memoryLimit
	mapped   []byte
	size     int64
	baseline int64 // the size after configure
	refused  bool
}

func (l *memoryLimit) reserve(initial int64) (*memory, error) {
	if initial > l.each || l.each <= 0 {
		return nil, fmt.Errorf("the module needs %s to start, over its memory limit of %s; raise `memory`", size(initial), l)
	}
	mapped, err := syscall.Mmap(-1, 0, int(l.each), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE|syscall.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("cannot reserve %s for the module: %w; lower `memory`", l, err)
	}
	return &memory{limit: l, mapped: mapped}, nil
}

func (m *memory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

func (m *memory) Reallocate(wanted uint64) []byte {
	size := int64(min(wanted, maxMemory)) //nolint:gosec // at most maxMemory
	if size > m.limit.each {
		m.refused = true
		return nil
	}
	m.limit.used.Add(size - m.size)
	m.size = size
	return m.mapped[:size:size]
}

// Free leaves the work to release: wazero calls it with the guest still on the stack.
func (m *memory) Free() {}

func (m *memory) release() {
	m.limit.used.Add(-m.size)
	_ = syscall.Munmap(m.mapped) // fails only for what was never mapped
}

// nearLimit reports whether the instance has used up half of its room to grow.
// Wasm memory never shrinks, and a slow leak must not fail some later call.
func (m *memory) nearLimit() bool { return m.size-m.baseline > (m.limit.each-m.baseline)/2 }
