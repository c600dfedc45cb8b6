package front

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/csi/wire"
)

// sentBytes is a stream on which the caller has sent these bytes and no more.
type sentBytes struct {
	grpc.ServerTransportStream
	data *bytes.Reader
}

func (sentBytes) RecvCompress() string { return "gzip" }

func (s sentBytes) ReadMessageHeader(header []byte) error {
	_, err := io.ReadFull(s.data, header)
	return err
}

func (s sentBytes) Read(n int) (mem.BufferSlice, error) {
	part := make([]byte, n)
	if _, err := io.ReadFull(s.data, part); err != nil {
		return nil, err
	}
	return mem.BufferSlice{mem.SliceBuffer(part)}, nil
}

func framed(compressed byte, body []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{compressed}, uint32(len(body))), body...) //nolint:gosec // it is small
}

func zipped(t *testing.T, body []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	if _, err := w.Write(body); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return framed(1, out.Bytes())
}

func TestG11OnlyALargeRequestNeedsRoom(t *testing.T) {
	small, large := []byte("small"), make([]byte, largeRequest+1)
	for name, c := range map[string]struct {
		sent, body     []byte
		free, whenFull codes.Code
	}{
		"empty":             {sent: framed(0, nil)},
		"small":             {sent: framed(0, small), body: small},
		"small and zipped":  {sent: zipped(t, small), body: small},
		"large":             {framed(0, large), large, codes.OK, codes.DeadlineExceeded},
		"large once opened": {zipped(t, large), large, codes.OK, codes.DeadlineExceeded},
		"over the limit":    {[]byte{0, 0xff, 0, 0, 0}, nil, codes.Unavailable, codes.Unavailable},
		"missing":           {nil, nil, codes.Internal, codes.Internal},
		"cut short":         {framed(0, small)[:7], nil, codes.Internal, codes.Internal},
		"not gzip":          {framed(1, small), nil, codes.Internal, codes.Internal},
		"sent twice":        {bytes.Repeat(framed(0, small), 2), nil, codes.Internal, codes.Internal},
	} {
		expect := func(wait time.Duration, want codes.Code) {
			ctx, cancel := context.WithTimeout(t.Context(), wait)
			defer cancel()
			var r request
			defer r.release()
			err := r.receive(grpc.NewContextWithServerTransportStream(ctx, sentBytes{data: bytes.NewReader(c.sent)}))
			if status.Code(err) != want || err == nil && !bytes.Equal(r.body, c.body) {
				t.Errorf("%s: got %d bytes and %v, want %s", name, len(r.body), err, want)
			}
		}
		expect(time.Minute, c.free)
		if err := room.Acquire(t.Context(), wire.MaxMessage); err != nil { // hangs if room was not given back
			t.Fatal(err)
		}
		expect(20*time.Millisecond, c.whenFull)
		room.Release(wire.MaxMessage)
	}
}
