package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"example.com/nodebridge/cmd/nodebridge/internal/node/host"
)

// The agent's files are under /run, so a reboot leaves none.
const (
	runDir     = "/run/nodebridge"
	lockFile   = runDir + "/lock"
	statusFile = runDir + "/agent.json"
	logFile    = runDir + "/agent.log"

	statusVersion = 1
)

var errLocked = errors.New("another nodebridge agent has this host; if it was started by `nodebridge node setup`, run `nodebridge node undo` here")

// status is what an agent that has wired the host tells the other commands. Undoing needs none of it.
type status struct {
	Version int `json:"version"`
	host.Settings
	// InPod is set for the DaemonSet's agent, which the kubelet would start again.
	InPod bool `json:"inPod"`
}

func readStatus(root host.Root) (status, error) {
	var s status
	text, err := root.Read(statusFile)
	if err == nil {
		err = json.Unmarshal([]byte(text), &s)
	}
	if err == nil && s.Version != statusVersion {
		err = fmt.Errorf("%s has version %d, and this release knows only %d", statusFile, s.Version, statusVersion)
	}
	return s, err
}

func writeStatus(root host.Root, s status) error {
	s.Version = statusVersion
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	name := root.Join(statusFile)
	if err := os.WriteFile(name+".new", append(data, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(name+".new", name)
}

func removeStatus(root host.Root) error {
	if err := os.Remove(root.Join(statusFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func openLock(root host.Root) (*os.File, error) {
	var f *os.File
	err := os.MkdirAll(root.Join(runDir), 0o755)
	if err == nil {
		f, err = os.OpenFile(root.Join(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this as root", err)
	}
	return f, err
}

// lock admits one writer to a host's resolver, until the file is closed or the process ends.
func lock(root host.Root) (*os.File, error) {
	f, err := openLock(root)
	if err != nil {
		return nil, err
	}
	if err := syscall.FcntlFlock(f.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		f.Close()
		if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EACCES) {
			return nil, errLocked
		}
		return nil, fmt.Errorf("lock %s: %w", lockFile, err)
	}
	return f, nil
}

// lockHolder asks the kernel, so the process is never one that has merely got an old agent's number.
// The number is 0 for a process that we cannot see.
func lockHolder(root host.Root) (pid int, held bool, err error) {
	f, err := openLock(root)
	if err != nil {
		return 0, false, err
	}
	defer f.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	err = syscall.FcntlFlock(f.Fd(), syscall.F_GETLK, &holder)
	return int(holder.Pid), err == nil && holder.Type != syscall.F_UNLCK, err
}
