package cases

import (
	"cmp"
	"fmt"
	"path"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
)

// form is how a kind of value stands in a cases file, so that one declaration serves reading and writing.
type form[T any] struct {
	// read records its own problems. It reports false for a value that is absent or wrong.
	read func(*yamldoc.Node) (T, bool)
	// write returns nil for a value that is left out.
	write func(T) *yaml.Node
}

// key is one key of a mapping, with the place of its value.
type key struct {
	name  string
	read  func(*yamldoc.Node)
	write func() *yaml.Node
	// Only a key of facts has a scope.
	scope
}

// declare returns a key whose value is in target. Reading leaves target as it is, unless it finds a good value.
func declare[T any](name string, target *T, f form[T]) key {
	return key{name: name, write: func() *yaml.Node { return f.write(*target) }, read: func(n *yamldoc.Node) {
		if value, ok := f.read(n); ok {
			*target = value
		}
	}}
}

// entries are those of a mapping, under their declared names.
type entries = map[string]*yamldoc.Node

func names(keys []key) []string {
	return slice.Map(keys, func(k key) string { return k.name })
}

func readEntries(found entries, keys []key) {
	for _, k := range keys {
		k.read(found[k.name])
	}
}

func readKeys(n *yamldoc.Node, keys []key) entries {
	found := n.Fields(names(keys)...)
	readEntries(found, keys)
	return found
}

// writeKeys returns nil if no key has a value.
func writeKeys(keys []key) *yaml.Node {
	n := csiyaml.Mapping()
	for _, k := range keys {
		csiyaml.Set(n, k.name, k.write())
	}
	return csiyaml.Filled(n)
}

// object is a mapping with these keys. Those that it lacks keep the values of usual.
func object[T any](usual T, keys func(*T) []key) form[T] {
	return form[T]{func(n *yamldoc.Node) (T, bool) {
		value := usual
		readKeys(n, keys(&value))
		return value, n != nil
	}, func(value T) *yaml.Node { return writeKeys(keys(&value)) }}
}

// optional is an object that may be absent. One that is there is written even if it is empty.
func optional[T any](usual T, keys func(*T) []key) form[*T] { return pointer(object(usual, keys)) }

// pointer is f for a value that is nil if it is absent.
func pointer[T any](f form[T]) form[*T] {
	return form[*T]{func(n *yamldoc.Node) (*T, bool) {
		value, ok := f.read(n)
		return &value, ok
	}, func(value *T) *yaml.Node {
		if value == nil {
			return nil
		}
		return cmp.Or(f.write(*value), csiyaml.Mapping())
	}}
}

// listOf reads a single value as a list of one. Only an absent list is nil, and only a nil one is left out.
func listOf[T any](item form[T]) form[[]T] {
	return form[[]T]{func(n *yamldoc.Node) ([]T, bool) {
		return append([]T{}, yamldoc.Each(n, item.read)...), n != nil
	}, func(values []T) *yaml.Node {
		if values == nil {
			return nil
		}
		return csiyaml.List(slice.Map(values, func(value T) *yaml.Node { return cmp.Or(item.write(value), csiyaml.Text("")) })...)
	}}
}

// convert is f for a value that is kept as another type.
func convert[T, U any](f form[T], to func(T) U, from func(U) T) form[U] {
	return form[U]{func(n *yamldoc.Node) (U, bool) {
		value, ok := f.read(n)
		return to(value), ok
	}, func(value U) *yaml.Node { return f.write(from(value)) }}
}

func (f form[T]) onOneLine() form[T] {
	return form[T]{f.read, func(value T) *yaml.Node { return csiyaml.OneLine(f.write(value)) }}
}

// unlessEmpty leaves out a list or a mapping that has nothing in it.
func (f form[T]) unlessEmpty() form[T] {
	return form[T]{f.read, func(value T) *yaml.Node { return csiyaml.Filled(f.write(value)) }}
}

// orNull reads a key without a value as an absent one.
func (f form[T]) orNull() form[T] {
	return form[T]{func(n *yamldoc.Node) (T, bool) {
		value, ok := f.read(n)
		return value, ok && n.IsSet()
	}, f.write}
}

// checked has check look at each value that was read.
func (f form[T]) checked(check func(*yamldoc.Node, T)) form[T] {
	return form[T]{func(n *yamldoc.Node) (T, bool) {
		value, ok := f.read(n)
		if ok {
			check(n, value)
		}
		return value, ok
	}, f.write}
}

// statedList is a list for which a key without a value must not pass, since an empty one is checked too.
func statedList[T any](item form[T]) form[[]T] {
	return listOf(item).checked(func(n *yamldoc.Node, _ []T) {
		if !n.IsSet() {
			n.Problem("has no value; write [] for none, or remove it")
		}
	})
}

// choice is one of some words, in any spelling.
func choice[T ~string](noun string, words ...T) form[T] {
	valid := slice.Map(words, func(word T) string { return string(word) })
	return form[T]{func(n *yamldoc.Node) (T, bool) {
		word, ok := n.Word(noun, valid...)
		return T(word), ok
	}, func(word T) *yaml.Node { return text.write(string(word)) }}
}

// plain is a single value, which is left out if it is zero.
func plain[T comparable](read func(*yamldoc.Node) (T, bool), show func(T) string) form[T] {
	return form[T]{read, func(value T) *yaml.Node {
		var zero T
		if value == zero {
			return nil
		}
		return csiyaml.Plain(show(value))
	}}
}

var (
	text   = form[string]{(*yamldoc.Node).Text, csiyaml.Stated}
	flag   = plain((*yamldoc.Node).Bool, strconv.FormatBool)
	number = plain((*yamldoc.Node).Int, decimal)
	size   = plain(csiyaml.Size, decimal)
	small  = plain(csiyaml.Int32, func(n int32) string { return decimal(int64(n)) })
	texts  = listOf(text).unlessEmpty()
	// negation is a flag whose opposite is kept.
	negation = plain(func(n *yamldoc.Node) (bool, bool) {
		value, ok := n.Bool()
		return !value, ok
	}, func(bool) string { return "false" })
	fraction = plain((*yamldoc.Node).Number, func(f float64) string { return fmt.Sprint(f) })

	// duration is written to the millisecond, and span is one that is written even if it is zero.
	duration = convert(plain((*yamldoc.Node).Duration, time.Duration.String), func(d time.Duration) time.Duration { return d },
		func(d time.Duration) time.Duration { return max(d.Round(time.Millisecond), 0) })
	span   = form[time.Duration]{duration.read, func(d time.Duration) *yaml.Node { return cmp.Or(duration.write(d), csiyaml.Plain("0s")) }}
	millis = convert(duration, time.Duration.Milliseconds, func(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond })

	instant = plain(csiyaml.Time, func(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") })

	methodName   = choice("method", method.Names()...)
	absolutePath = form[string]{func(n *yamldoc.Node) (string, bool) {
		return yamldoc.As(n, "an absolute path; start it with /", func(text string) (string, bool) { return text, path.IsAbs(text) })
	}, text.write}
)

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

func readMethod(n *yamldoc.Node) *method.Method {
	name, _ := methodName.read(n)
	return method.Find(name)
}

// code names the other valid words too, if the text is none of them. It writes UNKNOWN for a number that gRPC does not define.
func code(others ...string) form[policy.Code] {
	return form[policy.Code]{func(n *yamldoc.Node) (policy.Code, bool) {
		word, ok := n.Text()
		if !ok {
			return policy.Code_OK, false
		}
		c, ok := policy.ParseCode(word)
		if !ok {
			var valid []string
			for known := range policy.Code_UNAUTHENTICATED + 1 {
				valid = append(valid, known.String())
			}
			n.Problem("%s", yamldoc.Unknown("unknown code", word, append(valid, others...)))
		}
		return c, ok
	}, func(c policy.Code) *yaml.Node {
		if _, known := policy.Code_name[int32(c)]; !known {
			c = policy.Code_UNKNOWN
		}
		return csiyaml.Plain(c.String())
	}}
}

// reply is the form of m's reply. It takes m by its address, since an earlier key may set it.
func reply(m **method.Method) form[proto.Message] {
	return form[proto.Message]{func(n *yamldoc.Node) (proto.Message, bool) {
		message := (*m).NewReply()
		csiyaml.Fill(message, n)
		return message, n != nil
	}, func(message proto.Message) *yaml.Node {
		if message == nil {
			return nil
		}
		return csiyaml.Write(message, (*m).NewReply())
	}}
}
