//go:build linux

// Command bench measures bin/coredns beside stock CoreDNS and Unbound, in one run, and fails if a
// target is missed. Its arguments name the suites to run. docs/performance.md has the method.
package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"

	"example.com/nodebridge/test/harness"
)

var suites = map[string]func(*bench){
	"rate": (*bench).rate, "failover": (*bench).failover, "large": (*bench).large,
	"sizing": (*bench).sizing, "growth": (*bench).growth, "soak": (*bench).soak,
}

// bench is one run. Its methods panic on an error, which ends the run and all that it started.
type bench struct {
	ctx      context.Context
	dir      string
	cleanups []func()
	missed   []string
}

func main() {
	log.SetFlags(log.Ltime)
	chosen := os.Args[1:]
	if len(chosen) == 0 {
		chosen = []string{"rate", "failover", "large", "sizing", "growth"}
	}
	for _, name := range chosen {
		if suites[name] == nil {
			log.Fatalf("there is no suite %q; choose from %v", name, slices.Sorted(maps.Keys(suites)))
		}
	}
	for _, tool := range []string{"dnsperf", "unbound", "taskset"} {
		if _, err := exec.LookPath(tool); err != nil || runtime.NumCPU() < 2 {
			log.Fatal("the benchmarks need two cores, and dnsperf, unbound and taskset on PATH")
		}
	}
	if err := harness.Seal(); err != nil {
		log.Fatal(err)
	}
	var missed []string
	for _, name := range chosen {
		missed = append(missed, run(suites[name])...)
	}
	if len(missed) > 0 {
		log.Fatalf("missed: %q", missed)
	}
}

func run(suite func(*bench)) (missed []string) {
	b := &bench{ctx: context.Background(), dir: get(os.MkdirTemp("", "nodebridge-bench-"))}
	defer func() {
		for _, cleanup := range slices.Backward(b.cleanups) {
			cleanup()
		}
		check(os.RemoveAll(b.dir))
	}()
	suite(b)
	return b.missed
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func get[T any](value T, err error) T {
	check(err)
	return value
}

func (b *bench) later(cleanup func()) { b.cleanups = append(b.cleanups, cleanup) }

// target prints a result beside what it must be.
func (b *bench) target(met bool, format string, args ...any) {
	line, verdict := fmt.Sprintf(format, args...), "met"
	if !met {
		verdict, b.missed = "MISSED", append(b.missed, line)
	}
	fmt.Printf("- %s: %s\n", line, verdict)
}

func percentile(values []float64, p float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[int(p*float64(len(sorted)-1)+0.5)]
}

func median(values []float64) float64 { return percentile(values, 0.5) }
