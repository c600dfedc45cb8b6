package policy

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// parser turns a scalar's text into a value, or says what is wrong with it.
type parser[T any] func(text string) (T, *Problem)

// String reads any text.
func (s *Settings) String(key, def, help string) string {
	return readOne(s, &Setting{Key: key, Type: "string", Default: def, Help: help}, def, parseString)
}

// Strings reads a list of texts; nil if unset.
func (s *Settings) Strings(key, help string) []string {
	return readList(s, &Setting{Key: key, Type: "string", Help: help}, nil, parseString)
}

// Choice reads one of the given words. The first is the default.
func (s *Settings) Choice(key string, choices []string, help string) string {
	setting := &Setting{Key: key, Type: "string", Default: choices[0], Help: help, Choices: choices}
	return readOne(s, setting, choices[0], parseWord("value", choices))
}

// Bool reads true or false; yes, no, on and off are understood too.
func (s *Settings) Bool(key string, def bool, help string) bool {
	return readOne(s, &Setting{Key: key, Type: "bool", Default: strconv.FormatBool(def), Help: help}, def, parseBool)
}

// Int reads a whole number from 0 to 2^31-1. A default of 0 is shown as unset.
func (s *Settings) Int(key string, def int, help string) int {
	setting := &Setting{Key: key, Type: "int", Help: help}
	if def != 0 {
		setting.Default = strconv.Itoa(def)
	}
	return readOne(s, setting, def, parseInt)
}

// Number reads a number that is not negative. A default of 0 is shown as unset.
func (s *Settings) Number(key string, def float64, help string) float64 {
	setting := &Setting{Key: key, Type: "number", Help: help}
	if def != 0 {
		setting.Default = strconv.FormatFloat(def, 'f', -1, 64)
	}
	return readOne(s, setting, def, parseNumber)
}

// Duration reads a duration that is not negative, such as 200ms or 10m.
func (s *Settings) Duration(key string, def time.Duration, help string) time.Duration {
	shown := def.String()
	if strings.HasSuffix(shown, "m0s") {
		shown = strings.TrimSuffix(shown, "0s")
	}
	return readOne(s, &Setting{Key: key, Type: "duration", Default: shown, Help: help}, def, parseDuration)
}

// Regexp reads a regular expression in RE2 syntax; nil if unset.
func (s *Settings) Regexp(key, help string) *regexp.Regexp {
	return readOne(s, &Setting{Key: key, Type: "regexp", Help: help}, nil, parseRegexp)
}

// Code reads one status code, OK included. Use [Settings.Has] to tell OK from unset.
func (s *Settings) Code(key, help string) Code {
	return readOne(s, &Setting{Key: key, Type: "code", Help: help}, Code_OK, parseAnyCode)
}

// Codes reads a list of error codes.
func (s *Settings) Codes(key string, def []Code, help string) []Code {
	setting := &Setting{Key: key, Type: "code", Help: help}
	if len(def) > 0 {
		names := make([]string, len(def))
		for i, code := range def {
			names[i] = code.String()
		}
		setting.Default = "[" + strings.Join(names, ", ") + "]"
	}
	return readList(s, setting, def, parseErrorCode)
}

// Methods reads a list of CSI method names; nil if unset.
func (s *Settings) Methods(key, help string) []string {
	return readList(s, &Setting{Key: key, Type: "method", Help: help}, nil, parseWord("method", s.methods))
}

func readOne[T any](s *Settings, setting *Setting, def T, parse parser[T]) T {
	if path, raw := s.declare(setting); raw != "" {
		if value, ok := parseItem(s, item{path, raw}, parse); ok {
			return value
		}
	}
	return def
}

func readList[T any](s *Settings, setting *Setting, def []T, parse parser[T]) []T {
	setting.List = true
	path, raw := s.declare(setting)
	if raw == "" {
		return def
	}
	values, written := []T{}, items(path, raw)
	for _, it := range written {
		if value, ok := parseItem(s, it, parse); ok {
			values = append(values, value)
		}
	}
	if len(values) == 0 && len(written) > 0 {
		s.unreadable = append(s.unreadable, fold(setting.Key))
	}
	return values
}

func parseItem[T any](s *Settings, it item, parse parser[T]) (T, bool) {
	var value T
	problem := &Problem{Message: "must be a single value, not a list, a mapping or nothing"}
	if text, scalar := it.text(); scalar {
		value, problem = parse(text)
	}
	if problem != nil {
		problem.Path = it.path
		s.report(problem)
	}
	return value, problem == nil
}

func wrongType(text, want string) *Problem {
	return &Problem{Message: strconv.Quote(text) + " is not " + want}
}

func parseString(text string) (string, *Problem) { return text, nil }

func parseWord(noun string, valid []string) parser[string] {
	return func(text string) (string, *Problem) {
		for _, word := range valid {
			if fold(word) == fold(text) {
				return word, nil
			}
		}
		return "", &Problem{Message: "unknown " + noun, Word: text, Valid: valid}
	}
}

func parseBool(text string) (bool, *Problem) {
	switch fold(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, wrongType(text, "a boolean; write true or false")
}

func parseInt(text string) (int, *Problem) {
	n, problem := parseNumber(text)
	if problem != nil || n != math.Trunc(n) || n > math.MaxInt32 {
		return 0, wrongType(text, "a whole number from 0 to 2147483647")
	}
	return int(n), nil
}

func parseNumber(text string) (float64, *Problem) {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || n < 0 || math.IsNaN(n) || math.IsInf(n, 0) {
		return 0, wrongType(text, "a number of 0 or more")
	}
	return n, nil
}

func parseDuration(text string) (time.Duration, *Problem) {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || d < 0 {
		return 0, wrongType(text, "a duration; write a number and a unit, such as 200ms, 30s or 10m")
	}
	return d, nil
}

func parseRegexp(text string) (*regexp.Regexp, *Problem) {
	re, err := regexp.Compile(text)
	if err != nil {
		return nil, &Problem{Message: err.Error() + "; put \\ before a special character to match it as text"}
	}
	return re, nil
}

func parseAnyCode(text string) (Code, *Problem) {
	code, ok := ParseCode(text)
	if !ok {
		return code, &Problem{Message: "unknown code", Word: text, Valid: codeNames()}
	}
	return code, nil
}

func parseErrorCode(text string) (Code, *Problem) {
	code, problem := parseAnyCode(text)
	if problem == nil && code == Code_OK {
		problem = &Problem{Message: "OK is not an error; list error codes only"}
	}
	return code, problem
}
