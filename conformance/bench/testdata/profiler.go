package main

// run.sh adds this file to csiward for `make bench PROFILE=DIR`. See ../routes.go.

import (
	"bytes"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"syscall"
)

func init() {
	dir := os.Getenv("CSIWARD_BENCH_PROFILES")
	if dir == "" || len(os.Args) < 2 || os.Args[1] != "serve" {
		return
	}
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	var cpu, heap bytes.Buffer
	must(pprof.StartCPUProfile(&cpu))
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR2)
	go func() {
		<-asked
		pprof.StopCPUProfile()
		runtime.GC()
		must(pprof.Lookup("allocs").WriteTo(&heap, 0))
		file := filepath.Join(dir, fmt.Sprint(os.Getpid()))
		must(os.WriteFile(file+".cpu", cpu.Bytes(), 0o600))
		must(os.WriteFile(file+".heap", heap.Bytes(), 0o600))
		os.Exit(0)
	}()
}
