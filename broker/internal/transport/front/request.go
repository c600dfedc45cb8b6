package front

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"runtime/debug"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/csi/wire"
)

const (
	// largeRequest is the size above which a request needs room. Real ones have a few KiB.
	largeRequest = 1 << 20
	// After a request of hugeRequest bytes, its copies are collected before the next is read.
	hugeRequest = 8 << 20
	readChunk   = 256 << 10
)

// room is the memory that large requests share. It is the process's, whatever the number of drivers.
var room = semaphore.NewWeighted(wire.MaxMessage)

// rawStream is the stream under a grpc.ServerStream. RecvMsg would buffer a whole
// request before it tells its size, and any number of them at once. gRPC does not
// promise these methods, so every test of a call depends on them.
type rawStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
}

// request is the one message of a unary call.
type request struct {
	body     []byte
	reserved int64
}

// receive reads the request. Call release afterwards, also after an error.
func (r *request) receive(ctx context.Context) error {
	stream, ok := grpc.ServerTransportStreamFromContext(ctx).(rawStream)
	if !ok {
		return status.Error(codes.Unavailable, "csiward: this build's gRPC cannot read a request in parts; build with the version in go.mod")
	}
	var header [5]byte // whether it is compressed, and its size
	if err := stream.ReadMessageHeader(header[:]); err != nil {
		return readError(err)
	}
	message := &messageReader{stream: stream, left: int64(binary.BigEndian.Uint32(header[1:]))}
	var err error
	if header[0] == 0 {
		err = r.readPlain(ctx, message)
	} else {
		err = r.readCompressed(ctx, message)
	}
	if err != nil {
		return readError(err)
	}
	switch err := stream.ReadMessageHeader(header[:]); {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil:
		return status.Error(codes.Internal, "csiward: a unary call has more than one request")
	default:
		return readError(err)
	}
}

func (r *request) readPlain(ctx context.Context, message *messageReader) error {
	if message.left > wire.MaxMessage {
		return wire.TooLarge("the request").Err()
	}
	if message.left > largeRequest {
		if err := r.reserve(ctx, message.left); err != nil {
			return err
		}
	}
	r.body = make([]byte, message.left)
	_, err := io.ReadFull(message, r.body)
	return err
}

// readCompressed reserves all the room for a large request, since its size is not known.
func (r *request) readCompressed(ctx context.Context, message *messageReader) error {
	compressor := encoding.GetCompressor(message.stream.RecvCompress())
	if compressor == nil {
		return errors.New("it is compressed, and the call names no compression")
	}
	plain, err := compressor.Decompress(message)
	if err != nil {
		return err
	}
	if r.body, err = io.ReadAll(io.LimitReader(plain, largeRequest+1)); err != nil || len(r.body) <= largeRequest {
		return err
	}
	if err := r.reserve(ctx, wire.MaxMessage); err != nil {
		return err
	}
	r.body, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(r.body), plain), wire.MaxMessage+1))
	if len(r.body) > wire.MaxMessage {
		return wire.TooLarge("the request").Err()
	}
	return err
}

func (r *request) reserve(ctx context.Context, size int64) error {
	if err := room.Acquire(ctx, size); err != nil {
		return status.Error(status.FromContextError(err).Code(), "csiward: the call ended while other requests of over 1 MiB held the memory that it needs")
	}
	r.reserved = size
	return nil
}

func (r *request) release() {
	r.body = nil
	if size := r.reserved; size > 0 {
		go func() {
			if size >= hugeRequest {
				debug.FreeOSMemory()
			}
			room.Release(size)
		}()
	}
}

// readError gives a broken request the code that gRPC gives it.
func readError(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return status.Errorf(codes.Internal, "csiward: cannot read the request: %v", err)
}

// messageReader reads one message in parts, so that gRPC holds little of it.
type messageReader struct {
	stream rawStream
	left   int64
}

func (m *messageReader) Read(p []byte) (int, error) {
	if m.left == 0 {
		return 0, io.EOF
	}
	part, err := m.stream.Read(int(min(int64(len(p)), m.left, readChunk)))
	defer part.Free()
	m.left -= int64(part.Len())
	return part.CopyTo(p), err
}
