package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"example.com/nodebridge/test/controlplane"
)

const sealedVariable = "NODEBRIDGE_SEALED"

// The IPv6 addresses that a sealed process can send from.
const (
	NodeIPv6 = "fd00:77::11"
	PodIPv6  = "fd00:244::5"
)

// Seal starts this program again in a network namespace of its own, and returns only there. It
// needs no root. Nothing can leave that namespace, and 10/8 and 192/8 are local in it, so a test
// can send from a node's address and serve on port 53.
func Seal() error {
	if os.Getenv(sealedVariable) != "" {
		return setUpLoopback()
	}
	programs, err := controlplane.Find() // while there is a network to fetch them over
	if err != nil {
		return err
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), sealedVariable+"=1", "PATH="+os.Getenv("PATH")+":"+filepath.Dir(programs.APIServer))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return sealError(err)
	}
	os.Exit(cmd.ProcessState.ExitCode())
	return nil
}

func sealError(err error) error {
	return fmt.Errorf("cannot set up a network namespace; allow unprivileged user namespaces, or run as root: %w", err)
}

func setUpLoopback() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return sealError(err)
	}
	errs := []error{netlink.LinkSetUp(lo)}
	for _, cidr := range []string{"10.0.0.0/8", "192.0.0.0/8"} {
		_, all, _ := net.ParseCIDR(cidr)
		errs = append(errs, netlink.RouteAdd(&netlink.Route{LinkIndex: lo.Attrs().Index, Dst: all,
			Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST}))
	}
	// Without an IPv4 address besides loopback, getaddrinfo turns 127.0.0.1 into IPv6.
	for _, ip := range []string{NodeIPv6, PodIPv6, "198.51.100.1"} {
		errs = append(errs, netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(ip)), Flags: unix.IFA_F_NODAD}))
	}
	if err := errors.Join(errs...); err != nil {
		return sealError(err)
	}
	return nil
}
