package policy

import (
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// Size reads a number of bytes, such as 500Gi or 1Ti; see [ParseSize]. The
// default is written the same way. An empty one is 0, and is shown as unset.
func (s *Settings) Size(key, def, help string) int64 {
	size, ok := ParseSize(def)
	if !ok && def != "" {
		panic("the default of " + key + ", " + strconv.Quote(def) + ", is not a size")
	}
	return readOne(s, &Setting{Key: key, Type: "size", Default: def, Help: help}, size, func(text string) (int64, *Problem) {
		size, ok := ParseSize(text)
		if !ok {
			return 0, wrongType(text, "a size below 8Ei; write a number and a unit, such as 500Gi or 1Ti")
		}
		return size, nil
	})
}

// ParseSize reads bytes as Kubernetes writes them: 4096, 1e9, 1.5G or 1Ti. The
// units k, M, G, T, P and E are powers of 1000, and with an i of 1024. They may
// be in any letter case, and end in B. A part of a byte is rounded up.
func ParseSize(text string) (bytes int64, ok bool) {
	const maxDecimals = 18
	text = strings.ToLower(strings.TrimSpace(text))
	suffix := strings.TrimLeft(text, "0123456789.")
	whole, decimals, _ := strings.Cut(text[:len(text)-len(suffix)], ".")
	digits, err := strconv.ParseUint(whole+decimals, 10, 64)
	unit := sizeUnit(strings.TrimSuffix(strings.TrimLeft(suffix, " "), "b"))
	if err != nil || unit == 0 || len(decimals) > maxDecimals {
		return 0, false
	}
	high, low := bits.Mul64(digits, unit)
	divisor := power(10, len(decimals))
	if high >= divisor {
		return 0, false
	}
	size, rest := bits.Div64(high, low, divisor)
	if size > math.MaxInt64-min(rest, 1) {
		return 0, false
	}
	return int64(size + min(rest, 1)), true //nolint:gosec // checked above
}

// sizeUnit returns 0 for what is no unit.
func sizeUnit(unit string) uint64 {
	if unit == "" {
		return 1
	}
	step := 1 + strings.IndexByte("kmgtpe", unit[0])
	switch exponent, err := strconv.Atoi(unit[1:]); {
	case step > 0 && unit[1:] == "":
		return power(1000, step)
	case step > 0 && unit[1:] == "i":
		return power(1024, step)
	case unit[0] == 'e' && err == nil && unit[1] != '-' && exponent <= 18:
		return power(10, exponent)
	}
	return 0
}

func power(base uint64, exponent int) uint64 {
	result := uint64(1)
	for range exponent {
		result *= base
	}
	return result
}
