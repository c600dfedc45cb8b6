package wasm

import (
	"encoding/binary"
	"errors"
)

const maxTableEntries = 1 << 20

var (
	errTableSize   = errors.New("the module's tables are over the limit of 1048576 entries; link it with fewer")
	errTableFormat = errors.New("not a valid Wasm module (its tables are not those of WebAssembly 2.0); copy it again, or " + HowToMake)
)

// limitTables rewrites a module so that its tables cannot grow. wazero keeps
// them in the broker's heap, outside the memory limit, and has no setting to
// bound them. A module that is cut short is left for wazero to refuse.
func limitTables(module []byte) ([]byte, error) {
	const header, tableSection = 8, 4 // the header is the magic and the version
	r := reader{rest: module}
	out := append(make([]byte, 0, len(module)), r.take(header)...)
	for len(r.rest) > 0 {
		id, section := r.take(1), r.take(r.number())
		if r.bad {
			return module, nil
		}
		if id[0] == tableSection {
			var err error
			if section, err = withFixedSizes(section); err != nil {
				return nil, err
			}
		}
		out = append(binary.AppendUvarint(append(out, id[0]), uint64(len(section))), section...)
	}
	return out, nil
}

// withFixedSizes sets the maximum size of each table in a section to its initial size.
func withFixedSizes(section []byte) ([]byte, error) {
	const funcref, externref, hasMax = 0x70, 0x6f, 1
	r := reader{rest: section}
	count, entries := r.number(), uint64(0)
	out := binary.AppendUvarint(nil, count)
	for range count {
		kind, flags, size := r.take(1), r.number(), r.number()
		if flags == hasMax {
			r.number()
		}
		if r.bad || flags > hasMax || kind[0] != funcref && kind[0] != externref {
			return nil, errTableFormat
		}
		if entries += min(size, maxTableEntries) + 1; entries > maxTableEntries {
			return nil, errTableSize
		}
		out = binary.AppendUvarint(binary.AppendUvarint(append(out, kind[0], hasMax), size), size)
	}
	if r.bad || len(r.rest) > 0 {
		return nil, errTableFormat
	}
	return out, nil
}

// reader yields zero values once it has run out of bytes.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) take(n uint64) []byte {
	if r.bad = r.bad || n > uint64(len(r.rest)); r.bad {
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

// number reads an unsigned LEB128.
func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if r.bad = r.bad || size <= 0; r.bad {
		return 0
	}
	r.rest = r.rest[size:]
	return n
}
