package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// login is the credentials of one pull or push, and the transport that keeps them off plain HTTP.
type login struct {
	auth     authn.Authenticator
	registry string
	withheld atomic.Bool
}

var errPlainHTTP = errors.New("credentials are never sent over plain HTTP, where others could read them, except to loopback; " +
	"serve the registry and its token service over HTTPS, or let it be read without a login")

func (l *login) RoundTrip(request *http.Request) (*http.Response, error) {
	// The library turns a redirect to plain HTTP back into HTTPS, and follows any number of them.
	const maxRedirects = 10
	for r, n := request, 0; r != nil && r.Response != nil; r, n = r.Response.Request, n+1 {
		if n == maxRedirects {
			return nil, errors.New("the registry redirects without end; check that it does not redirect to plain HTTP")
		}
	}
	host := request.URL.Hostname()
	if l.auth == authn.Anonymous || request.URL.Scheme == "https" || host == "localhost" || net.ParseIP(host).IsLoopback() {
		return remote.DefaultTransport.RoundTrip(request)
	}
	// An OAuth token service gets them as a form.
	if request.Header.Get("Content-Type") == "application/x-www-form-urlencoded" {
		return nil, errPlainHTTP
	}
	// The request goes on without them, since the registry may need none.
	if request.Header.Get("Authorization") != "" {
		l.withheld.Store(true)
		request = request.Clone(request.Context())
		request.Header.Del("Authorization")
	}
	return remote.DefaultTransport.RoundTrip(request)
}

// refused says why the registry may have turned us away.
func (l *login) refused() error {
	const fix = "log in as for Docker, or give the broker a pull secret"
	switch dir := os.Getenv("DOCKER_CONFIG"); {
	case l.withheld.Load():
		return fmt.Errorf("the registry wants a login, and %w", errPlainHTTP)
	case l.auth != authn.Anonymous:
		return errors.New("the registry refuses these credentials; " + fix + " that it accepts")
	case dir != "":
		return fmt.Errorf("the registry wants a login, and no credentials for %s were found in config.json, .dockerconfigjson or .dockercfg in %s; %s", l.registry, dir, fix)
	default:
		return fmt.Errorf("the registry wants a login, and no credentials for %s were found; %s", l.registry, fix)
	}
}

func logIn(ctx context.Context, repository name.Repository) (l *login, err error) {
	l = &login{registry: repository.RegistryStr()}
	secret, err := readSecret(os.Getenv("DOCKER_CONFIG"))
	if len(secret) > 0 {
		l.auth = secret.authFor(repository)
	} else if err == nil {
		l.auth, err = authn.Resolve(ctx, authn.DefaultKeychain, repository)
	}
	return l, err
}

// pullSecret has credentials by a registry's host, which may have a scheme and a path.
type pullSecret map[string]authn.AuthConfig

// readSecret reads either kind of pull Secret from where it is mounted. It is empty if Docker's own file is there, or none.
func readSecret(dir string) (pullSecret, error) {
	if _, err := os.Stat(filepath.Join(dir, "config.json")); dir == "" || err == nil { //nolint:gosec // the user names the folder
		return pullSecret{}, nil
	}
	for _, key := range []string{".dockerconfigjson", ".dockercfg"} {
		file := filepath.Join(dir, key)
		text, err := os.ReadFile(file) //nolint:gosec // as above
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		text = bytes.TrimPrefix(text, []byte("\ufeff"))
		var content struct{ Auths pullSecret }
		if err = json.Unmarshal(text, &content); err == nil && content.Auths == nil {
			err = json.Unmarshal(text, &content.Auths)
		}
		if err != nil { // its words could quote a credential
			return nil, fmt.Errorf("%s holds no Docker credentials in JSON; make the Secret with kubectl create secret docker-registry", file)
		}
		return content.Auths, nil
	}
	return pullSecret{}, nil
}

// authFor takes the entry with the longest path to the repository, or else any of its registry.
func (s pullSecret) authFor(repository name.Repository) authn.Authenticator {
	auth, longest := authn.Anonymous, -1
	for _, key := range slices.Sorted(maps.Keys(s)) {
		host, path, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(key), "https://"), "http://"), "/")
		if path = strings.Trim(path, "/"); !strings.HasPrefix(repository.RepositoryStr()+"/", path+"/") {
			path = ""
		}
		if r, err := name.NewRegistry(host, name.StrictValidation); err == nil && strings.EqualFold(r.Name(), repository.RegistryStr()) && len(path) > longest {
			auth, longest = authn.FromConfig(s[key]), len(path)
		}
	}
	return auth
}
