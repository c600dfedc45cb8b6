package kube_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// failure is kubelet's Event for pv(id), from a node whose clock is years behind.
func failure(id, nodeName string) *corev1.Event {
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "web.1", Namespace: "team"}, InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: "team", Name: "web"},
		Type: corev1.EventTypeWarning, Reason: "FailedMount", Source: corev1.EventSource{Component: "kubelet", Host: nodeName},
		Message:       fmt.Sprintf("MountVolume.MountDevice failed for volume %q : rpc error: code = Internal desc = no such device", "pv-"+id),
		LastTimestamp: metav1.Unix(1, 0),
	}
}

// failed returns the attachments that have a failed mount, each with the age of that.
func (r rig) failed() (text string) {
	entries, unread := r.Listing()
	for _, a := range entries {
		if a.MountFailedMs != 0 {
			text += fmt.Sprint(a.VolumeId, "@", a.NodeName, " ", time.Since(time.UnixMilli(a.MountFailedMs)).Truncate(time.Second))
		}
	}
	pass(0)
	return text + unread
}

func TestAFailedMountMarksOnlyItsAttachment(t *testing.T) {
	says := func(message string) *corev1.Event {
		return but(failure("v", "a"), func(e *corev1.Event) { e.Message = message })
	}
	const marked = "v@a 0s"
	for name, c := range map[string]struct {
		event *corev1.Event
		want  string
	}{
		"a stage":                  {failure("v", "a"), marked},
		"a publish":                {says(`MountVolume.SetUp failed for volume "pv-v" : no`), marked},
		"a block stage":            {says(`MapVolume.SetUpDevice failed for volume "pv-v" : no`), marked},
		"a block publish":          {says(`MapVolume.MapPodDevice failed for volume "pv-v" : no`), marked},
		"combined":                 {says(`(combined from similar events): MountVolume.SetUp failed for volume "pv-v" : no`), marked},
		"a step without a device":  {says(`MountVolume.WaitForAttach failed for volume "pv-v" : no`), ""},
		"quoted in another error":  {says(`MountVolume.SetUp failed for volume "config" : MountVolume.SetUp failed for volume "pv-v"`), ""},
		"another tenant's":         {but(failure("v", "a"), func(e *corev1.Event) { e.Namespace = "stranger" }), ""},
		"a node without it":        {failure("v", "c"), ""},
		"the attacher is at it":    {failure("x", "a"), ""},
		"a volume that is not one": {failure("y", "a"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r rig) {
				r.put(pv("v"), pv("w"), pv("x"), va("v", "a", "i-a"), va("v", "b", "i-b"), va("w", "a", "i-a"),
					but(va("x", "a", "i-a"), func(a *storagev1.VolumeAttachment) { a.Status.Attached = false }))
				equal(t, r.failed(), "")
				r.put(c.event)
				equal(t, r.failed(), c.want)
			})
		})
	}
}

func TestOldEventsAreNeitherReadNorCounted(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.put(pv("v"), va("v", "a", "i-a"), failure("v", "a"))
		r.failed()
		r.api.record("DELETED", failure("v", "a"))
		pass(150 * time.Second)
		equal(t, r.failed(), "")
		equal(t, []int{r.api.asked("/events?"), r.api.asked("/events?limit=1"), r.api.asked("source%3Dkubelet")}, []int{6, 3, 3})
		r.EndListings()
		pass(time.Hour)
		equal(t, r.api.asked("/events?"), 6)
	})
}

func TestEverFewerFailuresOfARunCount(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.put(pv("v"), va("v", "a", "i-a"))
		r.failed()
		pass(time.Second)
		var counted []int
		for minute := range 70 {
			if r.put(failure("v", "a"), va("v", "a", "i-a")); r.failed() == "v@a 0s" {
				counted = append(counted, minute)
			}
			pass(time.Minute)
		}
		equal(t, counted, []int{0, 2, 6, 14, 30, 62})

		pass(11 * time.Minute)
		r.put(failure("v", "a"))
		equal(t, r.failed(), "v@a 0s")
		r.put(but(va("v", "a", "i-a"), func(a *storagev1.VolumeAttachment) { a.UID = "attached anew" }))
		equal(t, r.failed(), "")
	})
}

func TestAnAttachThatFailsUsesUpTheFailedMount(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		refused := but(va("v", "a", "i-a"), func(a *storagev1.VolumeAttachment) {
			a.Status.AttachError = &storagev1.VolumeError{Time: metav1.Now(), Message: "over quota"}
		})
		r.put(pv("v"), va("v", "a", "i-a"))
		r.failed()
		r.put(failure("v", "a"))
		r.put(refused)
		r.put(failure("v", "a"))
		equal(t, r.failed(), "")
		pass(150 * time.Second)
		r.put(failure("v", "a"))
		r.put(refused)
		equal(t, r.failed(), "v@a 0s")
	})
}

func TestListingsGoOnWithoutTheRightToWatchEvents(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		const rule = "resources: [events], verbs: [list, watch]"
		r.put(pv("v"), va("v", "a", "i-a"))
		r.api.refuse("/events", forbidden())
		r.failed()
		pass(time.Hour)
		equal(t, r.failed(), "")
		if status := r.Status(); !strings.Contains(status[0].Problem, rule) || r.log.count(rule) != 1 {
			t.Errorf("the log names the rule %d times, and the status is %v", r.log.count(rule), status)
		}
		r.api.refuse("", nil)
		pass(11 * time.Minute)
		r.put(failure("v", "a"))
		equal(t, []string{r.failed(), r.Status()[0].Problem}, []string{"v@a 0s", ""})
	})
}

func TestAFailedMountLeavesItsAttachmentOutOfTheListUntilItIsRepeated(t *testing.T) {
	s := newSite(t)
	s.api.put(pv("v"), pv("w"), va("v", "a", "i-a"), va("w", "a", "i-a"))
	s.serve("{kubernetes: {attachments: true}, policies: [{use: attachments, settings: {reassertEvery: 24h}}]}")
	s.awaitStatus("Kubernetes attachments: on")
	s.attach("v", "i-a")
	s.attach("w", "i-a")
	for attached := time.Now().UnixMilli(); time.Now().UnixMilli() == attached; {
		time.Sleep(time.Millisecond)
	}
	equal(t, s.listed(), "v[i-a]w[i-a]")
	s.await("the failure is heard", func() bool {
		s.api.put(failure("v", "a"))
		return s.listed() == "v[]w[i-a]"
	})
	s.attach("v", "i-a")
	equal(t, s.listed(), "v[i-a]w[i-a]")
}
