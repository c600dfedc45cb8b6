package wire

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip" // callers and drivers may compress
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Window is the flow-control window of streams and connections, in bytes. A
// fixed one spares each connection the pings with which gRPC would size it.
const Window = 1 << 20

// Message is the only type that Codec handles.
type Message struct {
	Body []byte
	// TooLarge is set, in place of Body, for a message over MaxMessage.
	// An error from the codec would reach the peer as INTERNAL.
	TooLarge bool
}

// Codec passes a Message's bytes unchanged.
type Codec struct{}

// Name is empty so that gRPC adds no subtype to the content type.
func (Codec) Name() string { return "" }

// Marshal does not copy: the bytes must not change afterwards.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	m, ok := v.(*Message)
	if !ok {
		return nil, fmt.Errorf("cannot send a %T as bytes", v)
	}
	return mem.BufferSlice{mem.SliceBuffer(m.Body)}, nil
}

// Unmarshal copies the bytes out of gRPC's buffers.
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	m, ok := v.(*Message)
	if !ok {
		return fmt.Errorf("cannot receive bytes into a %T", v)
	}
	*m = Message{TooLarge: data.Len() > MaxMessage}
	if !m.TooLarge {
		m.Body = data.Materialize()
	}
	return nil
}

// TooLarge is the refusal of a message over the limit. What names the message.
func TooLarge(what string) *status.Status {
	return status.Newf(codes.Unavailable, "csiward: %s is larger than the limit of %d MiB", what, MaxMessage>>20)
}

// Subtype returns what follows "application/grpc+" in a call's content type.
func Subtype(md metadata.MD) string {
	for _, contentType := range md["content-type"] {
		if subtype, ok := strings.CutPrefix(contentType, "application/grpc+"); ok {
			return subtype
		}
	}
	return ""
}

// Strip removes from md what describes one hop, and entries that gRPC forbids,
// for which it would fail the whole call. It returns md, or nil if that is empty.
func Strip(md metadata.MD) metadata.MD {
	for key, values := range md {
		if ofOneHop(key) || strings.ContainsFunc(key, notInKey) ||
			!strings.HasSuffix(key, "-bin") && slices.ContainsFunc(values, notText) {
			delete(md, key)
		}
	}
	if len(md) == 0 {
		return nil
	}
	return md
}

func ofOneHop(key string) bool {
	switch key {
	case ":authority", "content-type", "user-agent", "te", "grpc-accept-encoding", "grpc-encoding":
		return true
	case "grpc-status-details-bin": // travels in the status
		return true
	default:
		return false
	}
}

func notInKey(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
}

func notText(value string) bool {
	return strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
}
