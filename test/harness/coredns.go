// Package harness runs the built programs and the resolvers around them, and asks them questions.
package harness

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/nodebridge/test/proc"
)

// Path gives the path of a file of the repository.
func Path(name string) string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, name)
}

// The programs that `make` builds.
var (
	Ours  = Path("bin/coredns")
	Stock = Path("bin/stock")
	Tool  = Path("bin/nodebridge")
)

// CoreDNS is a CoreDNS process. Its Corefile may use {port}, {metrics}, {ready} and {health}.
type CoreDNS struct {
	*proc.Process
	Addr     netip.AddrPort
	Corefile string // the path

	fill        *strings.Replacer
	metricsAddr string
	readyAddr   string
}

// NewCoreDNS picks the ports of a CoreDNS whose Corefile will lie in dir.
func NewCoreDNS(dir string) *CoreDNS {
	loopback := func() netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), proc.FreePort())
	}
	c := &CoreDNS{Addr: loopback(), metricsAddr: loopback().String(), readyAddr: loopback().String()}
	port := strconv.Itoa(int(c.Addr.Port()))
	c.Corefile = filepath.Join(dir, "Corefile-"+port)
	c.fill = strings.NewReplacer("{port}", port, "{metrics}", c.metricsAddr, "{ready}", c.readyAddr, "{health}", loopback().String())
	return c
}

// Start runs command, a CoreDNS with any wrapper before it, and waits until it serves.
func (c *CoreDNS) Start(ctx context.Context, corefile string, command ...string) (err error) {
	if _, err := exec.LookPath(command[len(command)-1]); err != nil {
		return fmt.Errorf("%w; run `make build bin/stock`", err)
	}
	if err := c.write(corefile); err != nil {
		return err
	}
	if c.Process, err = proc.Start(command[0], append(command[1:], "-conf", c.Corefile)...); err != nil {
		return err
	}
	if err = c.Await(ctx, time.Minute, func() bool { return strings.Contains(c.Log(), "CoreDNS-1") }); err != nil {
		c.Kill()
	}
	return err
}

func (c *CoreDNS) write(corefile string) error {
	return os.WriteFile(c.Corefile, []byte(c.fill.Replace(corefile)), 0o600)
}

// Reload has the process load a Corefile, and reports whether it took it.
func (c *CoreDNS) Reload(ctx context.Context, corefile string) (took bool, err error) {
	if err := c.write(corefile); err != nil {
		return false, err
	}
	seen := len(c.Log())
	c.Signal(syscall.SIGUSR1)
	err = c.Await(ctx, time.Minute, func() bool {
		log := c.Log()[seen:]
		took = strings.Contains(log, "Reloading complete")
		return took || strings.Contains(log, "[ERROR] SIGUSR1")
	})
	return took, err
}

var httpClient = http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func get(url string) (body string, ok bool) {
	response, err := httpClient.Get(url)
	if err != nil {
		return "", false
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return string(data), err == nil && response.StatusCode == http.StatusOK
}

// Ready reports what the ready plugin says.
func (c *CoreDNS) Ready() bool {
	_, ok := get("http://" + c.readyAddr + "/ready")
	return ok
}

// Metrics gives the sample lines of a scrape.
func (c *CoreDNS) Metrics() (lines []string) {
	if body, ok := get("http://" + c.metricsAddr + "/metrics"); ok {
		for line := range strings.Lines(body) {
			if !strings.HasPrefix(line, "#") {
				lines = append(lines, strings.TrimSpace(line))
			}
		}
	}
	return lines
}

// Metric sums the samples of a metric that have all the given labels, each as name="value".
// It gives -1 if there is none.
func (c *CoreDNS) Metric(name string, labels ...string) float64 {
	sum, found := 0.0, false
	for _, line := range c.Metrics() {
		matches := strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")
		for _, label := range labels {
			matches = matches && strings.Contains(line, label)
		}
		if value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64); matches && err == nil {
			sum, found = sum+value, true
		}
	}
	if !found {
		return -1
	}
	return sum
}
