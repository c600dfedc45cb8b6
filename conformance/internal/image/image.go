// Package image reads and copies sparse disk images at the cost of their data, not of their size.
package image

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// BlockSize is the unit in which images are read.
const BlockSize = 64 << 10

// Sum is the checksum of one block.
type Sum [sha256.Size]byte

// Blocks returns the checksum of every block that holds more than zeros, by offset.
func Blocks(path string) (map[int64]Sum, error) {
	sums := map[int64]Sum{}
	err := walk(path, func(offset int64, block []byte) error {
		sums[offset] = sha256.Sum256(block)
		return nil
	})
	return sums, err
}

// Create makes an image of the given size with the blocks of source, or a blank one if source is empty.
func Create(path, source string, size int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if source != "" {
		err = walk(source, func(offset int64, block []byte) error {
			_, err := file.WriteAt(block, offset)
			return err
		})
	}
	return errors.Join(err, file.Truncate(size), file.Close())
}

func walk(path string, visit func(offset int64, block []byte) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	block, zeros := make([]byte, BlockSize), make([]byte, BlockSize)
	for offset := int64(0); ; offset += BlockSize {
		offset, err = file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		offset -= offset % BlockSize
		n, err := file.ReadAt(block, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if bytes.Equal(block[:n], zeros[:n]) {
			continue
		}
		if err := visit(offset, block[:n]); err != nil {
			return err
		}
	}
}
