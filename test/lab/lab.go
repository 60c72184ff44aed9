// Package lab runs tests on the two-node cluster that the script beside it starts.
//
// Methods that take a testing.TB fail the test on an error; those named Try return it.
package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Host is one of the lab's machines. Each has its own network, processes, /etc, /run and /var/lib.
type Host string

// The hosts. LAN is the router, and runs the site's resolver.
const (
	LAN   Host = "lan"
	CP    Host = "cp"
	Node1 Host = "node1"
	Node2 Host = "node2"
)

// Nodes are the hosts that run a kubelet.
var Nodes = []Host{Node1, Node2}

// Fixed facts about the lab.
const (
	ClusterDNS   = "10.96.0.10"
	SiteResolver = "192.168.77.1"
	// OutsideName is the one name that SiteResolver knows; it has OutsideAddress.
	OutsideName    = "www.example.test"
	OutsideAddress = "192.168.77.1"
	// Busybox is an image that both nodes have.
	Busybox = "lab.test/busybox:1"
)

// ProxyMode is kube-proxy's mode.
type ProxyMode string

// The modes that the lab supports.
const (
	IPTables ProxyMode = "iptables"
	NFTables ProxyMode = "nftables"
)

const (
	// commandTimeout is longer than any wait inside the script or nodebridge, so that their own errors are seen.
	commandTimeout = 5 * time.Minute
	// lockTimeout outlasts any other suite's turn.
	lockTimeout = 15 * time.Minute
)

// Options configures Up.
type Options struct {
	ProxyMode ProxyMode // default: IPTables
}

// Lab is a running cluster.
type Lab struct {
	// Root is the repository's top directory.
	Root string
	// Dir holds the lab's state: Dir/HOST/DAEMON.log, and Dir/HOST/lib, which is that host's /var/lib.
	Dir string
	// Kubeconfig is the admin's. It works on the lab's hosts only.
	Kubeconfig string

	env []string
}

// Up waits until no other lab runs, and starts a cluster with no DNS add-on. The cluster ends with the test.
func Up(t testing.TB, opts Options) *Lab {
	t.Helper()
	dir := os.Getenv("LAB_DIR")
	if dir == "" {
		dir = "/var/tmp/nodebridge-lab"
	}
	l := &Lab{Root: Root(t), Dir: dir, Kubeconfig: filepath.Join(dir, "k8s", "super-admin.conf")}
	l.env = append(os.Environ(), "LAB_DIR="+dir, "LAB_PROXY_MODE="+string(opts.ProxyMode))

	lock := acquire(t)
	defer lock.Close() // from here on the guard's copy holds it
	l.guard(t, lock)
	l.Script(t, "down") // what a killed run left
	l.Script(t, "up")
	return l
}

// acquire takes the lock that lets only one lab run on a machine.
func acquire(t testing.TB) *os.File {
	t.Helper()
	f, err := os.OpenFile(filepath.Join(os.TempDir(), "nodebridge-lab.lock"), os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		t.Fatal(err)
	}
	// A blocking call, and no polling, so that a suite that starts several labs cannot starve another.
	locked := make(chan error, 1)
	fd := int(f.Fd())
	go func() { locked <- syscall.Flock(fd, syscall.LOCK_EX) }()
	select {
	case err = <-locked:
	case <-time.After(lockTimeout):
		err = errors.New("another lab is still running")
	}
	if err != nil {
		f.Close()
		t.Fatalf("lock %s: %v", f.Name(), err)
	}
	return f
}

// guard starts the process that ends the lab, which it does even if the test binary panics or is killed.
func (l *Lab) guard(t testing.TB, lock *os.File) {
	t.Helper()
	cmd := l.command(context.Background(), "guard")
	cmd.ExtraFiles = []*os.File{lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of Ctrl-C's reach
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			l.logState(t)
		}
		stdin.Close()
		if err := cmd.Wait(); err != nil {
			t.Errorf("lab down: %v", err)
		}
	})
}

func (l *Lab) logState(t testing.TB) {
	for _, args := range [][]string{
		{"get", "pods", "-A", "-o", "wide"},
		{"get", "events", "-A", "--field-selector=type=Warning"},
		{"-n", "kube-system", "logs", "-l", "k8s-app=kube-dns", "--prefix", "--tail=30"},
	} {
		out, err := l.TryKubectl(append(args, "--request-timeout=10s")...)
		t.Logf("kubectl %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func (l *Lab) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(l.Root, "test", "lab", "lab"), args...)
	cmd.Env = l.env
	cmd.Dir = l.Root
	cmd.WaitDelay = time.Second
	return cmd
}

// try returns the script's standard output, trimmed. An error wraps the *exec.ExitError and quotes both streams.
func (l *Lab) try(stdin string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := l.command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("lab %s: %w\n%s%s", strings.Join(args, " "), err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}

func (l *Lab) must(t testing.TB, stdin string, args ...string) string {
	t.Helper()
	out, err := l.try(stdin, args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// Script runs one of the script's commands.
func (l *Lab) Script(t testing.TB, args ...string) string {
	t.Helper()
	return l.must(t, "", args...)
}

// On runs a command on a host, and returns its standard output, trimmed.
func (l *Lab) On(t testing.TB, host Host, command ...string) string {
	t.Helper()
	return l.Script(t, on(host, command...)...)
}

// TryOn is On for a command that may fail. The error quotes all that the command printed.
func (l *Lab) TryOn(host Host, command ...string) (string, error) {
	return l.try("", on(host, command...)...)
}

// Start runs a command on a host until the test ends or stop is called. Both its streams go to the file named log.
func (l *Lab) Start(t testing.TB, host Host, command ...string) (log string, stop func()) {
	t.Helper()
	f, err := os.CreateTemp(filepath.Join(l.Dir, string(host)), filepath.Base(command[0])+"-*.log")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	ctx, cancel := context.WithCancel(context.Background())
	cmd := l.command(ctx, on(host, command...)...)
	cmd.Stdout, cmd.Stderr = f, f
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	stop = func() {
		cancel()
		_ = cmd.Wait() // it was killed
	}
	t.Cleanup(stop)
	return f.Name(), stop
}

// WriteFile writes a file as a host sees it. Only paths under /etc, /run, /var/lib and /var/log are the host's own.
func (l *Lab) WriteFile(t testing.TB, host Host, path, content string) {
	t.Helper()
	l.must(t, content, on(host, "sh", "-ec", `mkdir -p "$(dirname "$1")"; cat >"$1"`, "sh", path)...)
}

func on(host Host, command ...string) []string {
	return append([]string{"on", string(host)}, command...)
}
