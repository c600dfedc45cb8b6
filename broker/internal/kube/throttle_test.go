package kube_test

import (
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csiward/csiward/broker/internal/config"
)

func TestG11AThrottledRequestWaitsAndIsRepeatedAlone(t *testing.T) {
	for _, part := range []string{"continue=", "watch=true"} {
		for name, c := range map[string]struct {
			header    string
			inDetails int
		}{"header": {"30", 0}, "date": {"Sat, 01 Jan 2000 00:00:30 GMT", 0}, "status": {"", 30}} {
			t.Run(part+" "+name, func(t *testing.T) {
				inBubble(t, func(t *testing.T, r rig) {
					for i := range 300 {
						r.api.put(pv(fmt.Sprint(i)))
					}
					r.api.update(func() { r.api.retryAfter = c.header })
					r.api.refuse(part, apierrors.NewTooManyRequests("busy", c.inDetails))
					r.use(config.Kubernetes{Volumes: true})
					pass(29 * time.Second)
					equal(t, r.api.asked(part), 1)
					if r.Status()[0].Problem == "" {
						t.Error("status shows no problem")
					}

					r.api.refuse(part, nil)
					pass(15 * time.Second)
					equal(t, r.api.asked(part), 2)
					equal(t, r.api.asked("?limit="), 1)
					equal(t, r.Status()[0].Problem, "")
					if r.fact("0") == nil || r.fact("99") == nil {
						t.Error("a page is missing")
					}
				})
			})
		}
	}
}

func TestG11AWatchThatIsShedGoesOnWhereItWas(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.use(config.Kubernetes{Volumes: true})
		r.put(pv("a"))
		r.api.refuse("watch=true", apierrors.NewTooManyRequests("busy", 30))
		pass(time.Second)
		r.put(pv("b"))
		r.api.refuse("watch=true", nil)
		pass(45 * time.Second)
		equal(t, r.api.asked("limit="), 1)
		equal(t, r.api.asked("resourceVersion=1&"), 1)
		if r.fact("b") == nil {
			t.Error("the change made meanwhile is missing")
		}
	})
}
