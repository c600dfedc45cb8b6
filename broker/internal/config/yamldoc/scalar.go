package yamldoc

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Text returns a single value as it was written, without its quotes. Here and in
// the other getters, ok is false if the node is absent or a problem was recorded.
func (n *Node) Text() (text string, ok bool) {
	switch {
	case n == nil:
	case n.kind == scalar:
		return n.text, true
	case n.kind == null:
		n.Problem("has no value; give it one, or remove it")
	case n.kind == list:
		n.Problem("is a list; write a single value, in quotes if it starts with [")
	default:
		n.Problem("is a mapping; write a single value, in quotes if it holds \": \" or starts with {")
	}
	return "", false
}

// Word returns the valid word of which the value is a spelling; see [Fold]. The
// noun says what such a word is called.
func (n *Node) Word(noun string, valid ...string) (word string, ok bool) {
	text, ok := n.Text()
	if !ok {
		return "", false
	}
	if word, ok = find(text, valid); !ok {
		n.Problem("%s", Unknown("unknown "+noun, text, valid))
	}
	return word, ok
}

// Bool reads true, false, yes, no, on or off.
func (n *Node) Bool() (value, ok bool) {
	return As(n, "a boolean; write true or false", func(text string) (bool, bool) {
		word := Fold(text)
		yes := word == "true" || word == "yes" || word == "on"
		return yes, yes || word == "false" || word == "no" || word == "off"
	})
}

// Int reads a whole number, always in decimal.
func (n *Node) Int() (value int64, ok bool) {
	return As(n, "a whole number; write digits only", func(text string) (int64, bool) {
		if i, err := strconv.ParseInt(text, 10, 64); err == nil {
			return i, true
		}
		f, ok := parseNumber(text)
		return int64(f), ok && f == math.Trunc(f) && math.Abs(f) <= maxExact
	})
}

// Number reads a finite number.
func (n *Node) Number() (value float64, ok bool) {
	return As(n, "a number; write it as in 5 or 0.5", parseNumber)
}

// Duration reads a duration that is not negative.
func (n *Node) Duration() (value time.Duration, ok bool) {
	return As(n, "a duration; write a number and a unit, such as 250ms, 30s or 10m", func(text string) (time.Duration, bool) {
		d, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
		return d, err == nil && d >= 0
	})
}

// As reads a single value with parse, which gets it without surrounding space.
// Where parse fails, the problem reads: "text" is not, followed by want.
func As[T any](n *Node, want string, parse func(text string) (T, bool)) (value T, ok bool) {
	if text, ok := n.Text(); ok {
		if parsed, ok := parse(strings.TrimSpace(text)); ok {
			return parsed, true
		}
		n.Problem("%s is not %s", Quote(text), want)
	}
	return value, false
}

func parseNumber(text string) (float64, bool) {
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil && !math.IsNaN(f) && !math.IsInf(f, 0)
}
