package config

import (
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/plugins/policy"
)

// Patterns serve the schema too, so they keep to what Go and JavaScript share.
const (
	digestPattern   = `^(?:[sS][hH][aA]256:)?([0-9a-fA-F]{64})$`
	memoryPattern   = `^([0-9][0-9.]*(?:[eE]\+?[0-9]+)?) *(?:([kKmMgG])([iI])?)?[bB]?$`
	durationPattern = `^(0|([0-9.]+ *(ns|us|µs|ms|s|m|h) *)+)$`
	numberPattern   = `^[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?$`
)

var digestForm, memoryForm = regexp.MustCompile(digestPattern), regexp.MustCompile(memoryPattern)

func text() value[string] {
	return value[string]{schema{Type: []string{"string", "number", "boolean"}}, (*yamldoc.Node).Text}
}

func boolean() value[bool] {
	return value[bool]{enumSchema([]string{"true", "false", "yes", "no", "on", "off"}, true, false), (*yamldoc.Node).Bool}
}

func duration() value[time.Duration] {
	return value[time.Duration]{schema{Type: []string{"string", "integer"}, Pattern: durationPattern, Minimum: new(0.0), Maximum: new(0.0)}, (*yamldoc.Node).Duration}
}

func timeout() value[time.Duration] {
	v := value[time.Duration]{schema{Type: []string{"string"}, Pattern: durationPattern}, (*yamldoc.Node).Duration}
	return except(v, func(d time.Duration) bool { return d == 0 }, "a decision always has a time limit; write one above 0, such as 250ms")
}

func positive() value[int64] {
	v := value[int64]{schema{Type: []string{"integer", "string"}, Pattern: `^[0-9]+$`, Minimum: new(1.0)}, (*yamldoc.Node).Int}
	return except(v, func(number int64) bool { return number < 1 }, "must be 1 or more")
}

func version() value[int64] {
	return scalar(enumSchema([]string{"1"}, 1), "a version that this release reads; write version: 1", func(text string) (int64, bool) {
		number, err := strconv.ParseFloat(text, 64)
		return 1, err == nil && number == 1
	})
}

func driverName() value[string] {
	const want = "a driver name; write it as GetPluginInfo gives it, such as ebs.csi.aws.com"
	return scalar(schema{Type: []string{"string"}}, want, func(name string) (string, bool) {
		return name, !strings.ContainsFunc(name, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	})
}

// hostPort reads a TCP address to listen on. A port alone means every interface,
// and empty text none.
func hostPort() value[string] {
	s := schema{Type: []string{"string", "integer"}, Pattern: `^(([^/ ]*:)?[0-9]{1,5})?$`, Minimum: new(0.0), Maximum: new(65535.0)}
	return scalar(s, "a host and a port; write it as in \":9810\" or \"127.0.0.1:9810\"", func(text string) (string, bool) {
		if text == "" {
			return "", true
		}
		if !strings.Contains(text, ":") {
			text = ":" + text
		}
		host, port, err := net.SplitHostPort(text)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		return text, err == nil && !strings.ContainsFunc(host, func(r rune) bool { return r == '/' || r <= ' ' || r > '~' })
	})
}

func digest() value[string] {
	const want = "a SHA-256 digest; write the 64 hex digits that sha256sum prints for the module's file"
	return scalar(schema{Type: []string{"string"}, Pattern: digestPattern}, want, func(text string) (string, bool) {
		parts := digestForm.FindStringSubmatch(text)
		if parts == nil {
			return "", false
		}
		return strings.ToLower(parts[1]), true
	})
}

// memory reads a size as Kubernetes writes it. Wasm cannot address more than 4 GiB.
func memory() value[int64] {
	const least, most float64 = 1 << 20, 4 << 30
	s := schema{Type: []string{"string", "integer"}, Pattern: memoryPattern, Minimum: new(least), Maximum: new(most)}
	return scalar(s, "a size from 1Mi to 4Gi; write a number and a unit, such as 64Mi", func(text string) (int64, bool) {
		parts := memoryForm.FindStringSubmatch(text)
		if parts == nil {
			return 0, false
		}
		size, err := strconv.ParseFloat(parts[1], 64)
		unit, _ := policy.ParseSize("1" + parts[2] + parts[3])
		size *= float64(unit)
		return int64(size), err == nil && least <= size && size <= most
	})
}

func percent() value[float64] {
	s := schema{Type: []string{"number", "string"}, Pattern: `^[0-9]*\.?[0-9]+ *%?$`, Minimum: new(0.0), Maximum: new(100.0)}
	return scalar(s, "a percentage; write a number from 0 to 100, such as 5 or 0.5", func(text string) (float64, bool) {
		share, err := strconv.ParseFloat(strings.TrimRight(text, " %"), 64)
		return share, err == nil && 0 <= share && share <= 100
	})
}

func configMapName() value[string] {
	bad := func(name string) bool {
		return len(validation.IsDNS1123Subdomain(name)) > 0 || name == "true" || name == "false"
	}
	return except(text(), bad, "%s is not a ConfigMap's name; write one such as csiward-notes")
}
