package config_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/internal/slice"
)

const adopting = `adopt: {except: ["*.Longhorn.io"], waitForDriver: 9s}
kubernetes: {events: true}
policies: [retry]
drivers:
  - {name: EBS.csi.aws.com, policies: [rollback], kubernetes: {volumes: true}}
  - {name: slow.example.com, waitForDriver: 1m}
  - {name: bare.example.com, policies: []}
  - {listen: /csi/front.sock, instances: [/csi/csi.sock]}
`

func TestAdoptHasItsDefaults(t *testing.T) {
	equal(t, mustParse(t, "adopt: {}", config.Flags{}).Adopt, &config.Adopt{
		KubeletDir: "/var/lib/kubelet", Cgroup: "/sys/fs/cgroup", WaitForDriver: 30 * time.Second,
		Callers: []string{"kubelet", "k3s", "k3s-server", "k3s-agent", "kubelite", "microshift"},
	})
}

func TestAnAdoptedDriverGetsItsOwnEntryAndWhatThatLeavesOut(t *testing.T) {
	type outcome struct {
		Policies   []string
		Kubernetes config.Kubernetes
		Wait       time.Duration
	}
	c := mustParse(t, adopting, config.Flags{Policies: []string{"deadline"}})
	events := config.Kubernetes{Events: true}
	for name, want := range map[string]outcome{
		"ebs.csi.aws.com":   {[]string{"rollback"}, config.Kubernetes{Volumes: true}, 9 * time.Second},
		"slow.example.com":  {[]string{"retry", "deadline"}, events, time.Minute},
		"bare.example.com":  {nil, events, 9 * time.Second},
		"other.example.com": {[]string{"retry", "deadline"}, events, 9 * time.Second},
	} {
		d := slice.Find(c.Drivers, func(d config.Driver) bool { return d.Adopts(name) })
		var policies []string
		for _, p := range d.Policies {
			policies = append(policies, p.Name)
		}
		if equal(t, outcome{policies, d.Kubernetes, d.WaitForDriver}, want); !d.SeesMounts {
			t.Errorf("%s does not see mounts", name)
		}
	}
	if own := c.Drivers[3]; own.Adopted || own.SeesMounts || len(own.Policies) > 0 {
		t.Errorf("the driver with its own sockets is %+v", own)
	}
	equal(t, []bool{c.Adopt.Excepts("driver.longhorn.io"), c.Adopt.Excepts("ebs.csi.aws.com")}, []bool{true, false})
}

func TestEachMistakeUnderAdoptGivesOneProblem(t *testing.T) {
	const keys = `{except: ["*.Longhorn.io"], waitForDriver: 9s}`
	for _, m := range []mistake{
		{keys, "", ":1: adopt: has no value; write adopt: {}"},
		{keys, "true", "is not a mapping"},
		{keys, "{kubeletDir: var/lib/kubelet}", "is not absolute"},
		{keys, "{kubeletDir: /" + strings.Repeat("k", 70) + "}", "leaves no room for a socket's path"},
		{keys, "{callers: []}", "adopt.callers: is empty"},
		{keys, "{callers: [/usr/bin/kubelet]}", "is not a process's name"},
		{keys, "{callers: [a-name-of-16-byte]}", "at most 15 bytes"},
		{keys, "{callers: [" + strings.Repeat("k,", 33) + "]}", "has 33 entries, and the limit is 32"},
		{keys, "{policies: [retry]}", "move it into an entry of drivers"},
		{"kubernetes: {events: true}", "cgroup: /sys/fs/cgroup", "move it under adopt"},
		{"kubernetes: {events: true}", "stateDir: /var/lib/kubelet/plugins_registry/state", "set stateDir to another folder"},
		{"name: bare.example.com, ", "", ":7: drivers[2]: name is missing"},
		{"bare.example.com", "ebs.csi.aws.com", "has an entry already (see line 5)"},
		{"bare.example.com", `"*.example.com"`, "is a pattern"},
		{"waitForDriver: 1m", "seesMounts: false", "applies only to a driver with listen and instances"},
		{"listen: /csi/front.sock, ", "", "listen is missing"},
		{"[retry]", "[retries]", `unknown built-in "retries"`},
	} {
		_, err := parse(strings.Replace(adopting, m.from, m.to, 1), config.Flags{})
		if err == nil || strings.Contains(err.Error(), "\n") || !strings.Contains(err.Error(), m.want) {
			t.Errorf("with %q: got %v, want one problem with %q", m.to, err, m.want)
		}
	}
}

func TestWhatAdoptLeavesIdleIsWarnedOf(t *testing.T) {
	c := mustParse(t, strings.Replace(adopting, "*.Longhorn.io", "slow.*", 1), addresses())
	if got := slice.Map(c.Warnings, func(p config.Problem) string { return p.Key }); !slices.Equal(got, []string{"--endpoint", "--csi-address", "drivers[1]"}) {
		t.Errorf("got %v", c.Warnings)
	}
}
