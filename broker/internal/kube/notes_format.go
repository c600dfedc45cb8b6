package kube

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/csiward/csiward/broker/internal/state/journal"
)

const (
	notesVersion = 1
	// maxUnpacked bounds the memory that reading the notes takes.
	maxUnpacked = 32 << 20
)

// packedNotes is stored as JSON in gzip, whose checksum shows any damage.
type packedNotes struct {
	Version int             `json:"version"`
	Notes   []*journal.Note `json:"notes"`
}

func packNotes(notes []*journal.Note) (packed []byte, unpacked int, err error) {
	text, err := json.Marshal(packedNotes{notesVersion, notes})
	if err != nil {
		return nil, 0, err
	}
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err = w.Write(text)
	err = errors.Join(err, w.Close())
	return out.Bytes(), len(text), err
}

// unpackNotes has errors that follow the ConfigMap's name.
func unpackNotes(packed []byte) (notes []*journal.Note, unpacked int, err error) {
	var text []byte
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(r, maxUnpacked))
	}
	var p packedNotes
	switch err = errors.Join(err, json.Unmarshal(text, &p)); {
	case p.Version > notesVersion:
		return nil, 0, errors.New("was written by a later release of csiward; run that release")
	case err != nil || p.Version != notesVersion || slices.Contains(p.Notes, nil):
		return nil, 0, errors.New("is damaged; restore it from a backup")
	}
	return p.Notes, len(text), nil
}
