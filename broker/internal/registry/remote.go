package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/csiward/csiward/internal/printable"
)

// transferLimit bounds one pull or push.
const transferLimit = 2 * time.Minute

// maxManifest is far more than one layer needs. The library would read 100 MiB before it checks the digest.
const maxManifest = 1 << 20

// smallAnswers is a transport that reads no answer past maxManifest.
type smallAnswers struct{ next http.RoundTripper }

func (s smallAnswers) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxManifest)
	}
	return response, err
}

// options leave trying again to the caller, who says what went wrong meanwhile.
func (l *login) options(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithAuth(l.auth), remote.WithTransport(l), remote.WithRetryStatusCodes(), remote.WithUserAgent("csiward")}
}

// Pull fetches the artifact, and returns it only if it is the one that the reference names.
func Pull(ctx context.Context, ref Reference) (Artifact, error) {
	ctx, cancel := context.WithTimeout(ctx, transferLimit)
	defer cancel()
	var a Artifact
	l, err := logIn(ctx, ref.digest.Context())
	if err == nil {
		a, err = l.pull(ctx, ref)
	}
	if err != nil {
		return Artifact{}, fmt.Errorf("cannot pull %s: %w", ref, l.explain(err))
	}
	return a, nil
}

func (l *login) pull(ctx context.Context, ref Reference) (a Artifact, err error) {
	found, err := remote.Get(ref.digest, append(l.options(ctx), remote.WithTransport(smallAnswers{l}))...)
	if err != nil {
		return a, err
	}
	want, err := moduleLayer(ref, found.Manifest)
	if err != nil {
		return a, err
	}
	layer, err := remote.Layer(ref.digest.Context().Digest(want.Digest.String()), l.options(ctx)...)
	if err != nil {
		return a, err
	}
	body, err := layer.Compressed()
	if err != nil {
		return a, err
	}
	defer body.Close() //nolint:errcheck // nothing was written
	a = Artifact{Manifest: found.Manifest, Wasm: make([]byte, want.Size)}
	if _, err := io.ReadFull(body, a.Wasm); err != nil {
		return a, err
	}
	return a, a.verify(ref)
}

// explain adds the likely fix. It drops the registry's own words for a refusal, which could quote a credential.
func (l *login) explain(err error) error {
	refusal, ok := errors.AsType[*transport.Error](err)
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return errors.New("the registry's answer is too large for a module's manifest; check the name and the digest")
	case !ok:
		return errors.New(printable.Clip(err.Error(), 500))
	case refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden:
		return l.refused()
	case refusal.StatusCode == http.StatusNotFound:
		return errors.New("the registry does not have it; check the name and the digest")
	case len(refusal.Errors) > 0:
		return fmt.Errorf("the registry answers %d: %s", refusal.StatusCode, printable.Clip(printable.Line(refusal.Errors[0].String()), 500))
	default:
		return fmt.Errorf("the registry answers %d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
	}
}

// Push stores a module under REPOSITORY[:TAG]. Equal modules get equal digests.
func Push(ctx context.Context, wasm []byte, to string) (Reference, error) {
	if IsReference(to) {
		to = to[len(Scheme):]
	}
	tag, err := name.NewTag(to, name.WithDefaultRegistry(""))
	if err != nil || tag.RegistryStr() == "" || strings.Contains(to, "@") {
		return Reference{}, fmt.Errorf("%q is no repository with a registry's host; write one such as registry.example/team/policy:1.0", to)
	}
	ctx, cancel := context.WithTimeout(ctx, transferLimit)
	defer cancel()
	config := fmt.Appendf(nil, `{"architecture":"wasm","os":"wasip1","layerDigests":["sha256:%s"]}`, sum(wasm))
	manifest, _ := json.Marshal(v1.Manifest{ // plain fields always encode
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: describe(config, configType), Layers: []v1.Descriptor{describe(wasm, layerType)},
	})
	l, err := logIn(ctx, tag.Context())
	for _, blob := range []v1.Layer{static.NewLayer(config, configType), static.NewLayer(wasm, layerType)} {
		if err == nil {
			err = remote.WriteLayer(tag.Context(), blob, l.options(ctx)...)
		}
	}
	if err == nil {
		err = remote.Put(tag, rawManifest(manifest), l.options(ctx)...)
	}
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode == http.StatusNotFound {
		return Reference{}, fmt.Errorf("cannot push to %s: the registry has no such repository; check the name, or create the repository first", tag)
	} else if err != nil {
		return Reference{}, fmt.Errorf("cannot push to %s: %w", tag, l.explain(err))
	}
	return Reference{tag.Context().Digest("sha256:" + sum(manifest))}, nil
}

func describe(blob []byte, kind types.MediaType) v1.Descriptor {
	return v1.Descriptor{MediaType: kind, Size: int64(len(blob)), Digest: v1.Hash{Algorithm: "sha256", Hex: sum(blob)}}
}

type rawManifest []byte

func (m rawManifest) RawManifest() ([]byte, error)      { return m, nil }
func (rawManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }
