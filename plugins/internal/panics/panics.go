// Package panics puts a policy's panic into one line for its author.
package panics

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
)

const (
	sdk        = "github.com/csiward/csiward/plugins"
	maxFrames  = 6
	maxMessage = 700 // characters
)

// Describe gives the recovered value and the source lines that led to it,
// innermost first. Call it from the deferred function that recovered.
func Describe(recovered any) string {
	const skip = 3 // runtime.Callers, Describe and the deferred function
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(skip, callers)])
	var lines []string
	for more := true; more && len(lines) < maxFrames; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if callsPolicies(frame.Function) {
			break
		}
		if !strings.HasPrefix(frame.Function, "runtime.") && !strings.HasPrefix(frame.Function, "internal/") {
			lines = append(lines, frame.File[strings.LastIndexByte(frame.File, '/')+1:]+":"+strconv.Itoa(frame.Line))
		}
	}
	text := "panic: " + strings.ReplaceAll(fmt.Sprintf("%.*s", maxMessage, fmt.Sprint(recovered)), "\n", " ")
	if len(lines) > 0 {
		text += ", at " + strings.Join(lines, ", from ")
	}
	return text
}

func callsPolicies(function string) bool {
	return function == sdk+"/policy.Configure" || strings.HasPrefix(function, sdk+"/module.") || strings.HasPrefix(function, sdk+".")
}
