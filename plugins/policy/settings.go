package policy

import (
	"maps"
	"slices"
	"strconv"
)

// Settings reads one object of a policy's settings, in the manner of package
// flag: each getter names a key, its default and its help, and returns the
// value. A bad value is recorded as a problem and gives the default, so
// Configure needs no error handling and the operator sees all mistakes at once.
// A key that no getter read is a problem too, so read every key every time.
//
// Keys and words match in any letter case. A number or boolean may be quoted,
// and a single value stands for a list of one.
type Settings struct {
	path     []string
	values   map[string]jsonText
	methods  []string
	read     []*Setting
	problems *[]*Problem
	// unreadable are the keys, folded, of the lists that hold only bad values.
	unreadable []string
}

func parseSettings(c *Config) *Settings {
	root := &Settings{methods: c.GetMethods(), problems: new([]*Problem)}
	return root.object(nil, jsonText(c.GetSettingsJson()))
}

// Has reports whether the key is set.
func (s *Settings) Has(key string) bool {
	_, raw := s.find(key)
	return raw != ""
}

// Problem records a mistake in a key's value, or in this whole object if key is
// empty. The message should give the cause and the fix. It is dropped if the
// getter could read nothing of the value, which is a problem already.
func (s *Settings) Problem(key, message string) {
	if slices.Contains(s.unreadable, fold(key)) {
		return
	}
	path := s.path
	if key != "" {
		written, _ := s.find(key)
		path = extend(path, written)
	}
	s.report(&Problem{Path: path, Message: message})
}

// Object reads the nested object at key with read, and returns the zero value
// if the key is not set. To learn the object's keys, read is also run on an
// empty one, so it must have no side effects.
func Object[T any](s *Settings, key, help string, read func(*Settings) T) T {
	var value T
	if path, raw := s.declare(&Setting{Key: key, Type: "object", Help: help, Fields: describe(s, read)}); raw != "" {
		value = readObject(s.object(path, raw), read)
	}
	return value
}

// Objects is [Object] for a list of objects.
func Objects[T any](s *Settings, key, help string, read func(*Settings) T) []T {
	var values []T
	path, raw := s.declare(&Setting{Key: key, Type: "object", List: true, Help: help, Fields: describe(s, read)})
	for _, item := range items(path, raw) {
		values = append(values, readObject(s.object(item.path, item.raw), read))
	}
	return values
}

func readObject[T any](s *Settings, read func(*Settings) T) T {
	value := read(s)
	s.finish()
	return value
}

func describe[T any](s *Settings, read func(*Settings) T) []*Setting {
	empty := &Settings{methods: s.methods, problems: new([]*Problem)}
	read(empty)
	return empty.read
}

func (s *Settings) object(path []string, raw jsonText) *Settings {
	child := &Settings{path: path, methods: s.methods, problems: s.problems}
	var ok bool
	if child.values, ok = raw.members(); !ok && raw != "" {
		s.report(&Problem{Path: path, Message: "must be a mapping of keys to values"})
	}
	return child
}

// find returns the key as the operator wrote it, and its value; empty if unset.
func (s *Settings) find(key string) (string, jsonText) {
	for _, written := range slices.Sorted(maps.Keys(s.values)) {
		if raw := s.values[written]; fold(written) == fold(key) && raw != "null" {
			return written, raw
		}
	}
	return key, ""
}

func (s *Settings) declare(setting *Setting) ([]string, jsonText) {
	s.read = append(s.read, setting)
	written, raw := s.find(setting.Key)
	return extend(s.path, written), raw
}

// finish reports the keys that no getter read or that stand twice, and returns
// the descriptions of those read.
func (s *Settings) finish() []*Setting {
	var valid, seen []string
	for _, setting := range s.read {
		valid = append(valid, setting.Key)
	}
	for _, written := range slices.Sorted(maps.Keys(s.values)) {
		problem := &Problem{Path: extend(s.path, written)}
		switch {
		case slices.Contains(seen, fold(written)):
			problem.Message = "is set twice in different spellings; remove one"
		case len(valid) == 0:
			problem.Message = "this policy has no settings; remove it"
		case !slices.ContainsFunc(valid, func(key string) bool { return fold(key) == fold(written) }):
			problem.Message, problem.Word, problem.Valid = "unknown setting", written, valid
		}
		if problem.Message != "" {
			s.report(problem)
		}
		seen = append(seen, fold(written))
	}
	return s.read
}

// report keeps the first problem at each path: a value that could not be read
// would otherwise also be blamed for its default.
func (s *Settings) report(p *Problem) {
	same := func(old *Problem) bool {
		return slices.Equal(old.Path, p.Path) && (len(p.Path) > len(s.path) || old.Message == p.Message)
	}
	if !slices.ContainsFunc(*s.problems, same) {
		*s.problems = append(*s.problems, p)
	}
}

type item struct {
	path []string
	raw  jsonText
}

func items(path []string, raw jsonText) []item {
	if raw == "" {
		return nil
	}
	list, ok := raw.elements()
	if !ok {
		return []item{{path, raw}}
	}
	found := make([]item, len(list))
	for i, raw := range list {
		found[i] = item{extend(path, strconv.Itoa(i)), raw}
	}
	return found
}

// text returns a scalar as it was written, without quotes.
func (it item) text() (string, bool) {
	if text, ok := it.raw.unquote(); ok {
		return text, true
	}
	return string(it.raw), it.raw != "" && it.raw != "null" && it.raw[0] != '[' && it.raw[0] != '{'
}

func extend(path []string, step string) []string { return append(slices.Clone(path), step) }
