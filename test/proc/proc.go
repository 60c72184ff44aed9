// Package proc runs the servers that tests, benchmarks and the demo need, and leaves none behind.
package proc

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"
)

// Process is a running program, with all that it has printed.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	// out is a file with no name. A pipe would let a reply overtake the line that was logged before it.
	out *os.File
}

// Start runs a program, which dies with this one.
func Start(program string, args ...string) (*Process, error) {
	out, err := os.CreateTemp("", "nodebridge-log-")
	if err != nil {
		return nil, err
	}
	p := &Process{cmd: exec.Command(program, args...), done: make(chan struct{}), out: out}
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = out, out, attributes()
	if err = os.Remove(out.Name()); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		_ = out.Close()
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // ExitCode tells
		close(p.done)
	}()
	return p, nil
}

// Log gives the output so far.
func (p *Process) Log() string {
	log, err := io.ReadAll(io.NewSectionReader(p.out, 0, math.MaxInt64))
	if err != nil {
		panic(err) // a part of the log would pass for a clean one
	}
	return string(log)
}

// Pid gives the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(s os.Signal) { _ = p.cmd.Process.Signal(s) }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// ExitCode is valid once the process has ended.
func (p *Process) ExitCode() int { return p.cmd.ProcessState.ExitCode() }

// Kill ends the process, and waits for that.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.done
}

// Await polls until ready holds. It fails with the end of the log if the process or the time ends first.
func (p *Process) Await(ctx context.Context, limit time.Duration, ready func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !ready() {
		problem := "ended"
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-ctx.Done():
			problem = "is not ready: " + ctx.Err().Error()
		case <-p.done:
		}
		log := p.Log()
		return fmt.Errorf("%s %s\n%s", filepath.Base(p.cmd.Path), problem, log[max(len(log)-3000, 0):])
	}
	return nil
}

// Ports come from below the kernel's own range, so that no client socket takes one meanwhile.
const firstPort, ports = 20000, 12000

var (
	portStart = rand.Int32N(ports)
	portCount atomic.Int32
)

// FreePort gives a port that is free for TCP and UDP on loopback, and that this process has not given out before.
func FreePort() uint16 {
	for range ports {
		port := firstPort + (portStart+portCount.Add(1))%ports
		addr := "127.0.0.1:" + strconv.Itoa(int(port))
		tcp, err := net.Listen("tcp", addr)
		if err != nil {
			continue
		}
		_ = tcp.Close()
		if udp, err := net.ListenPacket("udp", addr); err == nil {
			_ = udp.Close()
			return uint16(port)
		}
	}
	panic("no free port on loopback")
}
