//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// limited gives a wrapper that runs a program in a new cgroup below our own, under a memory limit.
// That takes root, or a delegated cgroup.
func (b *bench) limited(mib int) (wrapper []string, err error) {
	var parent, file string
	for line := range strings.Lines(string(get(os.ReadFile("/proc/self/cgroup")))) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case fields[1] == "memory":
			parent, file = "/sys/fs/cgroup/memory"+fields[2], "memory.limit_in_bytes"
		case fields[1] == "" && file == "":
			parent, file = "/sys/fs/cgroup"+fields[2], "memory.max"
		}
	}
	dir, err := os.MkdirTemp(parent, "nodebridge-bench-")
	if err != nil {
		return nil, err
	}
	b.later(func() { check(os.Remove(dir)) })
	if err := os.WriteFile(filepath.Join(dir, file), fmt.Append(nil, mib<<20), 0o644); err != nil {
		return nil, err
	}
	return []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(dir, "cgroup.procs")}, nil
}
