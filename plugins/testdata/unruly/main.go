// Command unruly is a module that misbehaves as an event's volume ID, or its
// "start" setting, tells it to.
package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

func init() { module.Register(func() policy.Policy { return &unruly{} }) }

func main() {
	fmt.Println("a stray line before the handshake")
	module.Serve()
}

type unruly struct {
	log  func(string)
	id   string
	kept [][]byte
}

func (u *unruly) Configure(s *policy.Setup) *policy.Manifest {
	u.log, u.id = s.Log, strconv.FormatInt(time.Now().UnixNano(), 10)
	u.do(s.String("start", "", "what to do in configure"), s.String("arg", "", "its argument"))
	return &policy.Manifest{Name: "unruly"}
}

func (u *unruly) Decide(e *policy.Event) *policy.Decision {
	return u.do(e.GetRequest().GetVolumeId(), e.GetRequest().GetName())
}

func (u *unruly) do(what, arg string) *policy.Decision {
	switch what {
	case "id":
		return policy.Report(u.id)
	case "pid":
		return policy.Report(strconv.Itoa(os.Getpid()))
	case "echo":
		return policy.Report(arg)
	case "env":
		return policy.Report(strings.Join(os.Environ(), "\x00"))
	case "args":
		return policy.Report(strings.Join(os.Args, " "))
	case "read":
		data, err := os.ReadFile(arg)
		return policy.Report(fmt.Sprint(string(data), err))
	case "descriptors":
		var open []int
		for fd := 3; fd < 100; fd++ {
			if syscall.Fstat(fd, &syscall.Stat_t{}) == nil {
				open = append(open, fd)
			}
		}
		return policy.Report(fmt.Sprint(open))
	case "log":
		u.log(arg)
	case "print":
		fmt.Println(arg)
	case "leak":
		u.kept = append(u.kept, make([]byte, 1<<20))
	case "sleep":
		u.log("sleeping")
		d, _ := time.ParseDuration(arg)
		time.Sleep(d)
		u.log("awake")
	case "await":
		u.log("awaiting")
		for !exists(arg) {
			time.Sleep(5 * time.Millisecond)
		}
	case "exit-if":
		if exists(arg) {
			u.log("the marker exists")
			os.Exit(4)
		}
	default:
		return u.misbehave(what)
	}
	return nil
}

func (u *unruly) misbehave(how string) *policy.Decision {
	switch how {
	case "panic":
		panic("the author's words") // the panic line
	case "nil":
		var d *policy.Decision
		d.Reason = how // the nil line
	case "background":
		go func() { panic("on the side") }() // the background line
		time.Sleep(time.Hour)
	case "exit":
		fmt.Fprintln(os.Stderr, "giving up")
		os.Exit(3)
	case "loop":
		u.log("looping")
		for {
		}
	case "recurse":
		return policy.Report(strconv.Itoa(recurse(0)))
	case "hog":
		for {
			u.kept = append(u.kept, make([]byte, 4<<20))
		}
	case "flood":
		for {
			u.log(strings.Repeat("x", 100))
		}
	case "flood-stdout":
		for {
			fmt.Print(strings.Repeat("x", 1000))
		}
	case "oversized":
		return policy.Report(strings.Repeat("x", 1<<20))
	}
	return nil
}

func recurse(depth int) int {
	var frame [256]int
	frame[depth%len(frame)] = depth
	return recurse(depth+1) + frame[(depth+1)%len(frame)]
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
