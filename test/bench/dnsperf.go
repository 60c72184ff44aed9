//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	runSeconds  = "3"    // a few collections of a large heap
	steadyRate  = "5000" // for latency, which at full load would only measure the queue
	outstanding = "50"
)

// load is one kind of query against one server.
type load struct {
	name    string
	server  *server
	from    string
	queries string // a dnsperf file
	rcode   string // what every reply must be

	rates []float64 // answers for each second of the server's CPU, by round
	p99   float64   // in milliseconds
}

// queries writes a dnsperf file of count names, in a fixed random order.
func (b *bench) queries(count int, name func(int) string) string {
	var text strings.Builder
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(count) {
		text.WriteString(name(i) + " A\n")
	}
	return b.file(text.String())
}

var codes = regexp.MustCompile(`Queries lost: +0 (?s:.*)Response codes: +(\w+) (\d+) \(100\.00%\)\n`)

// dnsperf fails unless every query got the right code.
func (b *bench) dnsperf(l *load, args ...string) (answers float64, output string) {
	args = slices.Concat(clientCore, []string{"dnsperf", "-s", l.server.addr.Addr().String(), "-p", fmt.Sprint(l.server.addr.Port()),
		"-a", l.from, "-d", l.queries, "-e", "-q", outstanding}, args)
	out := get(os.CreateTemp(b.dir, "dnsperf-")) // a pipe would keep this process busy
	defer os.Remove(out.Name())
	defer out.Close()
	cmd := exec.CommandContext(b.ctx, args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = out, out
	err := cmd.Run()
	output = string(get(os.ReadFile(out.Name())))
	match := codes.FindStringSubmatch(output)
	if err != nil || match == nil || match[1] != l.rcode {
		panic(fmt.Sprintf("%s: want every reply to be %s: %v\n%s", l.name, l.rcode, err, output[max(len(output)-1000, 0):]))
	}
	return get(strconv.ParseFloat(match[2], 64)), output
}

// measure runs the loads in turn, round after round, so that a noisy minute hits them all alike.
func (b *bench) measure(rounds int, loads ...*load) {
	for round := range rounds + 1 {
		for _, l := range loads {
			before := l.server.cpu()
			answers, _ := b.dnsperf(l, "-l", runSeconds)
			if round > 0 { // the first one warms up
				l.rates = append(l.rates, answers/(l.server.cpu()-before).Seconds())
			}
		}
	}
	fmt.Println("\n| Load | Answers per CPU second | Range | p99 at " + steadyRate + "/s | Peak memory |\n|---|--:|--:|--:|--:|")
	for _, l := range loads {
		_, output := b.dnsperf(l, "-l", runSeconds, "-Q", steadyRate, "-v")
		var times []float64
		for line := range strings.Lines(output) {
			if fields := strings.Fields(line); len(fields) == 5 && fields[0] == ">" {
				times = append(times, 1000*get(strconv.ParseFloat(fields[4], 64)))
			}
		}
		l.p99 = percentile(times, 0.99)
		fmt.Printf("| %s | %.0f | %.0f to %.0f | %.2f ms | %.0f MiB |\n", l.name, median(l.rates), slices.Min(l.rates), slices.Max(l.rates), l.p99, l.server.peakMiB())
	}
	fmt.Println()
}

// ratio compares two loads round by round.
func ratio(a, b *load) float64 {
	var ratios []float64
	for i := range a.rates {
		ratios = append(ratios, a.rates[i]/b.rates[i])
	}
	return median(ratios)
}
