package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// askForProfiles tells the brokers where their profiles go. Only one built with testdata/profiler.go listens.
func (b *bench) askForProfiles() error {
	if b.profiles == "" {
		return nil
	}
	return cmp.Or(os.MkdirAll(b.profiles, 0o750), os.Setenv("CSIWARD_BENCH_PROFILES", b.profiles))
}

// saveProfiles ends a broker, and names the profiles of its whole life after its route.
func (b *bench) saveProfiles(ctx context.Context, r *route) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := cmp.Or(r.process.Signal(syscall.SIGUSR2), r.process.Wait(ctx))
	from, to := filepath.Join(b.profiles, strconv.Itoa(r.pid)), filepath.Join(b.profiles, strings.ReplaceAll(r.name, " ", "-"))
	if err := cmp.Or(err, os.Rename(from+".cpu", to+".cpu"), os.Rename(from+".heap", to+".heap")); err != nil {
		b.unmeasured("the profile of "+r.name, err.Error())
	}
}
