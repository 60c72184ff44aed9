package proc

import "syscall"

// A group of its own keeps Ctrl-C from a server, so that we stop them in order.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
