package main

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"time"
)

type report struct{ out io.Writer }

func (r report) printf(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format, args...) }

func (r report) machine() {
	load, _ := os.ReadFile("/proc/loadavg") // without it the line is only shorter
	lastMinute, _, _ := strings.Cut(string(load), " ")
	r.printf("%d CPUs, %s, load average %s\n", runtime.NumCPU(), runtime.Version(), lastMinute)
}

func (r report) heading(text string) { r.printf("\n%s\n", text) }

// timings shows each time, its ratio to the first, and the CPU time of the route's own process.
func (r report) timings(timings []timing) {
	for _, t := range timings {
		r.printf("  %-34s %8.1f µs %6.2f", t.name, float64(t.took)/float64(time.Microsecond), t.over(timings[0]))
		if t.cpu > 0 {
			r.printf("    CPU %8.1f µs", float64(t.cpu)/float64(time.Microsecond))
		}
		r.printf("\n")
	}
}

func (r report) figure(what string, value float64) { r.printf("  %-34s %8.2f\n", what, value) }

func (r report) target(what string, value, limit float64) {
	verdict := "MISSED"
	if value <= limit {
		verdict = "met"
	}
	r.printf("  %-34s %8.2f    at most %g: %s\n", what, value, limit, verdict)
}

func (r report) unmeasured(what, why string) { r.printf("  %-34s NOT MEASURED: %s\n", what, why) }
