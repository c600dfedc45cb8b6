package registry_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"testing"

	fake "github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/csiward/csiward/broker/internal/registry"
)

const password = "hunter2"

func encodedLogin() string { return base64.StdEncoding.EncodeToString([]byte("user:" + password)) }

// network stands in for every host: each dial leads to one of two servers here, and only port 443 has TLS.
// A module has been pushed, and gate then sees each request before the registry does.
func network(t *testing.T, host string, gate func(http.ResponseWriter, *http.Request) (answered bool)) registry.Reference {
	t.Helper()
	store, quiet := fake.New(fake.Logger(log.New(io.Discard, "", 0))), log.New(io.Discard, "", 0)
	open := httptest.NewServer(store)
	defer open.Close()
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	pushed, err := registry.Push(t.Context(), []byte("module"), open.Listener.Addr().String()+"/team/policy")
	if err != nil {
		t.Fatal(err)
	}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent, _ := httputil.DumpRequest(r, true)
		secret := strings.Contains(string(sent), password) || strings.Contains(string(sent), encodedLogin())
		if secret && r.TLS == nil && !strings.HasPrefix(r.Host, "localhost") {
			t.Errorf("sent in the clear:\n%s", sent)
		}
		if !gate(w, r) {
			store.ServeHTTP(w, r)
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	secure.Config.ErrorLog = quiet
	secure.StartTLS()
	usual := remote.DefaultTransport
	t.Cleanup(func() { remote.DefaultTransport = usual; plain.Close(); secure.Close() })
	remote.DefaultTransport = &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // one certificate for every name
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			server := plain
			if strings.HasSuffix(address, ":443") {
				server = secure
			}
			return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
		},
	}
	ref, err := registry.Parse("oci://" + host + "/team/policy@sha256:" + pushed.Sum())
	if err != nil {
		t.Fatal(err)
	}
	return ref
}

func mount(t *testing.T, file, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), file), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func challenge(w http.ResponseWriter, how string) bool {
	w.Header().Set("WWW-Authenticate", how)
	w.WriteHeader(http.StatusUnauthorized)
	return true
}

func wantsBasic(w http.ResponseWriter, r *http.Request) bool {
	_, given, _ := r.BasicAuth()
	return given != password && challenge(w, `Basic realm="test"`)
}

func expectPull(t *testing.T, ref registry.Reference, want string) {
	t.Helper()
	_, err := registry.Pull(t.Context(), ref)
	if got := fmt.Sprint(err); (err == nil) != (want == "") || !strings.Contains(got, want) || strings.Contains(got, password) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestEachKindOfPullSecretIsRead(t *testing.T) {
	right, wrong := `{"auth": "`+encodedLogin()+`"}`, `{"username": "user", "password": "old"}`
	for name, c := range map[string]struct{ file, text, want string }{
		"Docker's file":    {"config.json", `{"auths": {"registry.example": ` + right + `}}`, ""},
		"dockerconfigjson": {".dockerconfigjson", "\ufeff" + `{"auths": {"Registry.example": ` + right + `}}`, ""},
		"dockercfg":        {".dockercfg", `{"https://registry.example/v1/": ` + right + `}`, ""},
		"by path":          {".dockercfg", `{"registry.example": ` + wrong + `, "registry.example/team": ` + right + `, "registry.example/team/pol": ` + wrong + `}`, ""},
		"wrong":            {".dockercfg", `{"registry.example": ` + wrong + `}`, "refuses these credentials"},
		"another host":     {".dockercfg", `{"other.example": ` + right + `}`, "no credentials for registry.example were found"},
		"another key":      {"token", password, "no credentials for registry.example were found"},
		"not JSON":         {".dockerconfigjson", password, ".dockerconfigjson holds no Docker credentials"},
	} {
		t.Run(name, func(t *testing.T) {
			ref := network(t, "registry.example", wantsBasic)
			mount(t, c.file, c.text)
			expectPull(t, ref, c.want)
		})
	}
}

func TestCredentialsNeverTravelOverPlainHTTP(t *testing.T) {
	wantsToken := func(realm string) func(http.ResponseWriter, *http.Request) bool {
		return func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/token" {
				_, _ = fmt.Fprintf(w, `{"token": "of-%s"}`, map[bool]string{true: password}[r.Header.Get("Authorization") != ""])
				return true
			}
			return r.Header.Get("Authorization") != "Bearer of-"+password && challenge(w, `Bearer realm="`+realm+`/token"`)
		}
	}
	downgrades := func(w http.ResponseWriter, r *http.Request) bool {
		if r.TLS != nil && r.URL.Path != "/v2/" {
			http.Redirect(w, r, "http://"+r.Host+r.URL.Path, http.StatusTemporaryRedirect)
			return true
		}
		return wantsToken("https://tokens.example")(w, r)
	}
	const private, why = "10.0.0.1:5000", "never sent over plain HTTP"
	basic := `{"auth": "` + encodedLogin() + `"}`
	for name, c := range map[string]struct {
		host, login string
		gate        func(http.ResponseWriter, *http.Request) bool
		want        string
	}{
		"loopback":               {"localhost:5000", basic, wantsBasic, ""},
		"tokens over TLS":        {"registry.example", basic, wantsToken("https://tokens.example"), ""},
		"no login needed":        {private, basic, func(http.ResponseWriter, *http.Request) bool { return false }, ""},
		"a private address":      {private, basic, wantsBasic, why},
		"a plain token service":  {"localhost:5000", basic, wantsToken("http://tokens.example"), why},
		"a token got over TLS":   {private, basic, wantsToken("https://tokens.example"), why},
		"a refresh token's form": {private, `{"identitytoken": "` + password + `"}`, wantsToken("http://tokens.example"), why},
		"a redirect":             {"localhost:5000", basic, downgrades, why},
		"redirects without end":  {"registry.example", basic, func(w http.ResponseWriter, r *http.Request) bool { return r.URL.Path != "/v2/" && downgrades(w, r) }, "redirects without end"},
	} {
		t.Run(name, func(t *testing.T) {
			ref := network(t, c.host, c.gate)
			mount(t, ".dockercfg", fmt.Sprintf(`{%q: %s}`, c.host, c.login))
			expectPull(t, ref, c.want)
			if _, err := registry.Push(t.Context(), []byte("next"), c.host+"/team/policy"); !strings.Contains(fmt.Sprint(err), c.want) || (err == nil) != (c.want == "") {
				t.Errorf("the push: got %v, want %q", err, c.want)
			}
		})
	}
}
