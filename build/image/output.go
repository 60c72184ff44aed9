package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	checkTimeout = time.Minute
	// pushTimeout lets three images through a link of 1 Mbit/s.
	pushTimeout = 30 * time.Minute
)

// save writes the format of `docker save`. A failed write leaves an older archive as it was.
func save(path string, tag name.Tag, image v1.Image) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	partial := path + ".partial"
	defer os.Remove(partial)
	if err := tarball.WriteToFile(partial, tag, image); err != nil {
		return err
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	log.Printf("wrote %s to %s", tag, path)
	return nil
}

// checkPush finds a wrong address or missing credentials.
func checkPush(ctx context.Context, tag name.Tag) (err error) {
	// The library's check takes no context.
	done := make(chan error, 1)
	go func() { done <- remote.CheckPushPermission(tag, authn.DefaultKeychain, remote.DefaultTransport) }()
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("cannot push to %s: %w; check the name, log in with docker login, or set INSECURE=1 for a registry with no TLS", tag.Context(), err)
	}
	return nil
}

// push writes the images, and under the tag a list from which each node picks its own.
func push(ctx context.Context, tag name.Tag, images []v1.Image) error {
	list := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return err
		}
		list = mutate.AppendManifests(list, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	ctx, cancel := context.WithTimeout(ctx, pushTimeout)
	defer cancel()
	if err := remote.WriteIndex(tag, list, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", tag, err)
	}
	digest, err := list.Digest()
	if err != nil {
		return err
	}
	log.Printf("pushed %s@%s", tag, digest)
	return nil
}
