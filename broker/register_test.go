package broker_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func TestARegistrationThatClosesSlowlyHoldsUpNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, "drivers: [{register: {dir: $DIR/reg, path: /kubelet/front.sock}}]\n")
	s, _ := r.serve()
	// A connection that never speaks keeps the server from stopping, until that gives it up.
	var silent net.Conn
	eventually(t, "the registration socket accepts", func() bool {
		silent, _ = new(net.Dialer).DialContext(t.Context(), "unix", r.path("reg/test.csi-reg.sock"))
		return silent != nil
	})
	defer silent.Close()
	_, err := silent.Read(make([]byte, 1))
	must(t, err)

	r.write("config.yaml", "drivers: [{register: {dir: $DIR/other, path: /kubelet/front.sock}}]\n")
	s.hangUp()
	s.status()
	_, err = s.admin.Bypass(t.Context(), true, "", "")
	must(t, err)
	eventually(t, "the next registration has its socket", func() bool {
		_, err := os.Stat(r.path("other/test.csi-reg.sock"))
		return err == nil
	})
	must(t, silent.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	if _, err := io.ReadAll(silent); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the reload, status or bypass waited until the connection had ended: %v", err)
	}
}
