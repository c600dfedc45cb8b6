//go:build !linux

package mounts

import "errors"

func listMounts([]uint64) ([]uint64, error)   { return nil, errors.ErrUnsupported }
func parentOf(uint64) (uint64, error)         { return 0, errors.ErrUnsupported }
func statLine(uint64) (*line, error)          { return nil, errors.ErrUnsupported }
func statWhole(uint64) (*line, *Mount, error) { return nil, nil, errors.ErrUnsupported }
