package wasm

import (
	"bytes"
	"regexp"
	"slices"
)

const (
	sandbox = "a Wasm module runs in a sandbox with no network and no files; if it needs them, make it a go-plugin program under `exec`"
	// rustUnsupported is the error of all of Rust's std::net and std::fs.
	rustUnsupported = "operation not supported on this platform"
)

var networkError = regexp.MustCompile(`\b(dial|read|write) (tcp|udp|unix)|\blookup \S+( on |: )|` + rustUnsupported)

// dials reports whether the module holds code for the network. The host never sees that code
// run: Go's net package fakes a network inside the guest, and Rust's fails at once.
func dials(module []byte) bool {
	// A linker keeps each of these only for a program that uses it. The last two are WASI's.
	marks := []string{"net.(*Dialer).DialContext", rustUnsupported, "\x09sock_send", "\x09sock_recv"}
	return slices.ContainsFunc(marks, func(mark string) bool { return bytes.Contains(module, []byte(mark)) })
}

// nameSandbox adds the cause to a module's text about the network, which would blame the other side.
func nameSandbox(text string) string {
	if networkError.MatchString(text) {
		return text + " (" + sandbox + ")"
	}
	return text
}
