package printable

import (
	"slices"
	"strings"
)

// Alike reports whether two texts differ only in words that hold a digit, such
// as times, delays and request IDs.
func Alike(a, b string) bool {
	const digits = "0123456789"
	return a == b || slices.EqualFunc(strings.Fields(a), strings.Fields(b), func(x, y string) bool {
		return x == y || strings.ContainsAny(x, digits) && strings.ContainsAny(y, digits)
	})
}
