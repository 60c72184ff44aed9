// Command image builds nodebridge's container image, with no container engine and no base image.
// It runs from the repository's top directory, through `make image` and `make push`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

type options struct {
	ref, platforms, ldflags string
	out, rootfs             string
	push, insecure          bool
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("image: ")
	var o options
	flag.StringVar(&o.ref, "ref", "", "the image's name and tag")
	flag.StringVar(&o.platforms, "platforms", hostPlatform(), "comma-separated platforms")
	flag.StringVar(&o.ldflags, "ldflags", "", "flags for the Go linker")
	flag.StringVar(&o.out, "out", "", "write an archive for ctr import or docker load to this file")
	flag.StringVar(&o.rootfs, "rootfs", "", "write only the image's files, as a tar archive, to this file")
	flag.BoolVar(&o.push, "push", false, "push to the registry that -ref names, with the credentials of docker login")
	flag.BoolVar(&o.insecure, "insecure", os.Getenv("INSECURE") == "1", "allow a registry that has no TLS; also INSECURE=1")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, goBuild(o.ldflags))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run checks all that it can before it compiles, which takes minutes for each platform.
func run(ctx context.Context, o options, compile compiler) error {
	platforms, err := parsePlatforms(o.platforms)
	switch {
	case err != nil:
		return err
	case !o.push && o.out == "" && o.rootfs == "":
		return errors.New("nothing to do; give -out, -rootfs or -push")
	case (o.out != "" || o.rootfs != "") && len(platforms) > 1:
		return fmt.Errorf("an archive holds one platform, but PLATFORMS is %q; name one, or use make push", o.platforms)
	}
	var tag name.Tag
	if o.push || o.out != "" {
		if tag, err = parseTag(o.ref, o.insecure); err != nil {
			return err
		}
	}
	if o.push {
		if err := checkPush(ctx, tag); err != nil {
			return err
		}
	}

	var images []v1.Image
	for _, p := range platforms {
		programs, err := compile(ctx, p)
		if err != nil {
			return err
		}
		files, err := rootFS(programs)
		if err != nil {
			return err
		}
		if o.rootfs != "" {
			if err := os.WriteFile(o.rootfs, files, 0o644); err != nil {
				return err
			}
		}
		image, err := newImage(p, files)
		if err != nil {
			return err
		}
		images = append(images, image)
	}
	if o.out != "" {
		if err := save(o.out, tag, images[0]); err != nil {
			return err
		}
	}
	if o.push {
		return push(ctx, tag, images)
	}
	return nil
}

func parseTag(ref string, insecure bool) (name.Tag, error) {
	const example = "IMAGE=registry.example.com/nodebridge:v1"
	if ref == "" {
		return name.Tag{}, errors.New("the image needs a name, as in " + example)
	}
	var opts []name.Option
	if insecure {
		opts = append(opts, name.Insecure)
	}
	tag, err := name.NewTag(ref, opts...)
	if err != nil {
		return name.Tag{}, fmt.Errorf("%q is not a name and a tag, as in %s: %w", ref, example, err)
	}
	return tag, nil
}
