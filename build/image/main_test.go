package main

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

// named stands in for the compiler, which the end-to-end tests run: each program is its own name and platform.
func named(_ context.Context, p v1.Platform) (programs, error) {
	return programs{coredns: []byte("coredns " + p.String()), nodebridge: []byte("nodebridge " + p.String())}, nil
}

type file struct {
	*tar.Header
	content string
}

func filesOf(t *testing.T, image v1.Image) map[string]file {
	t.Helper()
	files := map[string]file{}
	for r := tar.NewReader(mutate.Extract(image)); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		content := must[[]byte](t)(io.ReadAll(r))
		if err != nil {
			t.Fatal(err)
		}
		files[h.Name] = file{h, string(content)}
	}
}

func must[T any](t *testing.T) func(T, error) T {
	return func(v T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func archive(t *testing.T) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "new", "image.tar")
	if err := run(t.Context(), options{ref: "example.test/nodebridge:1", platforms: "linux/amd64", out: out}, named); err != nil {
		t.Fatal(err)
	}
	return out
}

func TestArchiveIsADropIn(t *testing.T) {
	tag := must[name.Tag](t)(name.NewTag("example.test/nodebridge:1"))
	image := must[v1.Image](t)(tarball.ImageFromPath(archive(t), &tag))
	if err := validate.Image(image); err != nil {
		t.Fatal(err)
	}
	config := must[*v1.ConfigFile](t)(image.ConfigFile()).Config
	want := v1.Config{Entrypoint: []string{"/coredns"}, User: "65532:65532", WorkingDir: "/", ExposedPorts: map[string]struct{}{"53/tcp": {}, "53/udp": {}}}
	if diff := cmp.Diff(want, config); diff != "" {
		t.Error(diff)
	}

	files := filesOf(t, image)
	// What `setcap cap_net_bind_service=+ep` writes.
	if got, want := files["coredns"].PAXRecords[capabilityRecord], "\x01\x00\x00\x02\x00\x04"+strings.Repeat("\x00", 14); got != want {
		t.Errorf("capability = %q, want %q", got, want)
	}
	if got := files["nodebridge"].content; got != "nodebridge linux/amd64" {
		t.Errorf("/nodebridge = %q", got)
	}
	certs := files[certsFile].content
	if !x509.NewCertPool().AppendCertsFromPEM([]byte(certs)) || strings.Count(certs, "BEGIN") < 80 {
		t.Errorf("%s holds %d certificates", certsFile, strings.Count(certs, "BEGIN"))
	}
	for path, f := range files {
		if f.Uid != 0 || f.Mode&0o022 != 0 && filepath.Clean(path) != "tmp" {
			t.Errorf("%s has owner %d and mode %o: the user could write to it", path, f.Uid, f.Mode)
		}
	}
}

func TestArchiveIsReproducible(t *testing.T) {
	read := must[[]byte](t)
	first := archive(t)
	if !bytes.Equal(read(os.ReadFile(first)), read(os.ReadFile(archive(t)))) {
		t.Error("two builds differ")
	}
	for path, f := range filesOf(t, must[v1.Image](t)(tarball.ImageFromPath(first, nil))) {
		if f.ModTime.Unix() != 0 {
			t.Errorf("%s has the time %v", path, f.ModTime)
		}
	}
}

func TestPushGivesEachPlatformItsOwnImage(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	ref := server.Listener.Addr().String() + "/nodebridge:1"
	if err := run(t.Context(), options{ref: ref, platforms: "linux/amd64,linux/arm64,linux/arm/v7", push: true}, named); err != nil {
		t.Fatal(err)
	}
	tag := must[name.Tag](t)(name.NewTag(ref))
	if err := validate.Index(must[v1.ImageIndex](t)(remote.Index(tag))); err != nil {
		t.Error(err)
	}
	for _, p := range []v1.Platform{amd64, arm64, armv7} {
		image := must[v1.Image](t)(remote.Image(tag, remote.WithPlatform(p)))
		if got := filesOf(t, image)["coredns"].content; got != "coredns "+p.String() {
			t.Errorf("%s gets %q", p, got)
		}
	}
}

func TestMistakesAreFoundBeforeCompiling(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	denies := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer denies.Close()
	for want, o := range map[string]options{
		"needs a name":         {platforms: "linux/amd64", out: "x"},
		"not a name and a tag": {ref: "Two Words", platforms: "linux/amd64", out: "x"},
		"unknown platform":     {ref: "a/b:1", platforms: "linux/s390", out: "x"},
		"holds one platform":   {ref: "a/b:1", platforms: "linux/amd64,linux/arm64", out: "x"},
		"nothing to do":        {ref: "a/b:1", platforms: "linux/amd64"},
		"docker login":         {ref: denies.Listener.Addr().String() + "/nodebridge:1", platforms: "linux/amd64", push: true},
	} {
		err := run(t.Context(), o, func(context.Context, v1.Platform) (programs, error) { return programs{}, errors.New("compiled") })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", o, err, want)
		}
	}
}

func TestDockerfileMatchesTheImage(t *testing.T) {
	dockerfile := string(must[[]byte](t)(os.ReadFile("../Dockerfile")))
	for _, line := range []string{"USER " + user, `ENTRYPOINT ["` + entrypoint + `"]`} {
		if !strings.Contains(dockerfile, "\n"+line+"\n") {
			t.Errorf("the Dockerfile lacks %q", line)
		}
	}
}
