package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

var (
	amd64 = v1.Platform{OS: "linux", Architecture: "amd64"}
	arm64 = v1.Platform{OS: "linux", Architecture: "arm64"}
	armv7 = v1.Platform{OS: "linux", Architecture: "arm", Variant: "v7"}

	platformByName = map[string]v1.Platform{
		"linux/amd64": amd64,
		"linux/arm64": arm64, "linux/arm64/v8": arm64,
		"linux/arm": armv7, "linux/arm/v7": armv7,
	}
)

func hostPlatform() string { return "linux/" + runtime.GOARCH }

func parsePlatforms(list string) ([]v1.Platform, error) {
	var platforms []v1.Platform
	for s := range strings.SplitSeq(list, ",") {
		p, ok := platformByName[strings.TrimSpace(s)]
		if !ok {
			return nil, fmt.Errorf("unknown platform %q; use linux/amd64, linux/arm64 or linux/arm/v7", s)
		}
		if !slices.ContainsFunc(platforms, p.Equals) {
			platforms = append(platforms, p)
		}
	}
	return platforms, nil
}

// programs are the image's two executables.
type programs struct{ coredns, nodebridge []byte }

type compiler func(context.Context, v1.Platform) (programs, error)

// goBuild pins every setting that the caller's environment could change, so that one commit and
// one Go release always give the same bytes.
func goBuild(ldflags string) compiler {
	return func(ctx context.Context, p v1.Platform) (out programs, err error) {
		dir, err := os.MkdirTemp("", "nodebridge-image-")
		if err != nil {
			return out, err
		}
		defer os.RemoveAll(dir)

		log.Printf("compiling for %s", p)
		cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-tags=grpcnotrace",
			"-ldflags", ldflags, "-o", dir, "./coredns", "./cmd/nodebridge")
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=", "GOOS="+p.OS, "GOARCH="+p.Architecture,
			"GOAMD64=v1", "GOARM64=v8.0", "GOARM=7")
		cmd.Stderr = os.Stderr
		if err := cmd.Run(); err != nil {
			return out, fmt.Errorf("go build for %s: %w", p, err)
		}
		if out.coredns, err = os.ReadFile(filepath.Join(dir, "coredns")); err != nil {
			return out, err
		}
		out.nodebridge, err = os.ReadFile(filepath.Join(dir, "nodebridge"))
		return out, err
	}
}
