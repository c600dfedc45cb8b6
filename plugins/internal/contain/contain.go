// Package contain is what the Wasm host and the go-plugin host share: a module's
// lifetime, log and limits, and the errors for a module that breaks one.
package contain

import (
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

// Options say how to load a module.
type Options struct {
	// Config is handed to the module's configure.
	Config *policy.Config
	// Wasm, if set, is the content of a Wasm module's file, which is then not read.
	Wasm string
	// SHA256, if set, is the hex digest that the module's file must have.
	SHA256 string
	// Timeout bounds one decision, from when the module gets it. Zero means
	// 250ms for Wasm and 5s for a program.
	Timeout time.Duration
	// Memory bounds one Wasm instance, in bytes. Zero means 64 MiB.
	Memory int64
	// CacheDir, if set, keeps compiled Wasm code between loads, and takes a
	// starting program's socket. Only the broker's user may be able to write it.
	CacheDir string
	// Log gets the module's own log lines. Nil discards them.
	Log *slog.Logger
}

const (
	// MaxAnswer bounds an encoded manifest or decision.
	MaxAnswer = 1 << 20
	// FirstBackoff is the wait before the second restart in a row. The first does not wait.
	FirstBackoff = 50 * time.Millisecond
	// WasmMagic begins a Wasm file.
	WasmMagic = "\x00asm"
	// GzipMagic begins a gzipped file.
	GzipMagic = "\x1f\x8b"
)

// Failures that both hosts report.
var (
	ErrOversized = errors.New("the module's answer is over the limit of 1 MiB; make it smaller, or answer a list in pages")
	ErrClosed    = errors.New("the module is closed")
)

// QuotedError is the part of a failure that quotes the module: its panic, its
// stderr or its own error message. The text is Label, which is the host's,
// followed by Quote, which may contain anything that the module has seen.
type QuotedError struct{ Label, Quote string }

func (e *QuotedError) Error() string { return e.Label + e.Quote }

// Reported is the error of a module that described its failure itself.
func Reported(text string) error {
	if quote, ok := strings.CutPrefix(text, "panic: "); ok {
		return &QuotedError{Label: "panic: ", Quote: quote}
	}
	return &QuotedError{Quote: text}
}

// Timeout is the error of a decision that did not end in time.
func Timeout(limit time.Duration) error {
	return fmt.Errorf("the module gave no decision within its timeout of %s; look for an endless loop or a sleep, or raise `timeout`", limit)
}

// Message is a manifest or a decision.
type Message interface{ UnmarshalVT(data []byte) error }

// Decode reads a module's answer into message. what is "manifest" or "decision", for the error.
func Decode(answer []byte, what string, message Message) error {
	if err := message.UnmarshalVT(answer); err != nil {
		return Malformed(what, err.Error())
	}
	return nil
}

// Malformed is the error of an answer that is not the ABI's message.
func Malformed(what, cause string) error {
	return fmt.Errorf("the module's %s is malformed (%s); it must be one protobuf message of ABI version 1, as the SDKs write it", what, cause)
}

// WrongABI is the error of a module that was built for another version.
func WrongABI(version string) error {
	return fmt.Errorf("built for ABI version %s, and this csiward runs version 1; rebuild it with this csiward's SDK, or upgrade csiward", Line(version))
}

// CheckPin compares a file's digest with the operator's pin, if there is one.
func CheckPin(pin string, sum []byte) error {
	want := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(pin)), "sha256:")
	if got := hex.EncodeToString(sum); pin != "" && got != want {
		return fmt.Errorf("its sha256 is %s, and the config pins %s; restore the file, or update `sha256` if you meant to change it", got, want)
	}
	return nil
}
