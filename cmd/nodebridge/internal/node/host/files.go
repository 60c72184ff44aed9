package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/nodebridge/internal/resolvconf"
)

const (
	// maxLinks is the kernel's own limit.
	maxLinks = 40
	// settleTime lets a program that is rewriting a file in place show itself before we replace it.
	settleTime = 100 * time.Millisecond
)

// ErrChanged means that another program wrote a file between our reading and our writing it.
var ErrChanged = errors.New("another program is writing it; try again")

// Root is the directory at which a host's files are seen: empty on the host itself.
type Root string

// Join gives the name under which we can open a host's path that has no symlink in it.
func (r Root) Join(name string) string { return filepath.Join("/", string(r), name) }

// resolve follows symlinks as the host would. The result need not exist.
func (r Root) resolve(name string) (string, error) {
	done, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(done, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(r.Join(next))
		if next == "/var/run" && errors.Is(err, fs.ErrNotExist) {
			target, err = "/run", nil // the agent's pod does not mount /var
		}
		if err != nil {
			done = next
			continue
		}
		if links++; links > maxLinks {
			return "", fmt.Errorf("%s: %w", name, syscall.ELOOP)
		}
		if path.IsAbs(target) {
			done = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return done, nil
}

// Read gives a small file of the host.
func (r Root) Read(name string) (string, error) {
	name, err := r.resolve(name)
	if err != nil {
		return "", err
	}
	data, err := resolvconf.Read(r.Join(name))
	return string(data), err
}

// Edit is a change to one file.
type Edit struct {
	// Path has no symlink in it, so that replacing the file keeps those that lead to it.
	Path          string
	Before, After string
}

// Pending reports whether there is anything to write.
func (e Edit) Pending() bool { return e.Before != e.After }

// apply replaces the file in one step, with its mode, owner and SELinux label.
func (r Root) apply(e Edit) error {
	if !e.Pending() {
		return nil
	}
	err := r.replace(e)
	switch {
	case errors.Is(err, syscall.EPERM), errors.Is(err, syscall.EACCES):
		return fmt.Errorf("write %s: %w; this needs root, and a file that is not immutable (see lsattr)", e.Path, err)
	case err != nil:
		return fmt.Errorf("write %s: %w", e.Path, err)
	}
	return nil
}

func (r Root) replace(e Edit) error {
	name := r.Join(e.Path)
	// The agent's lock admits one writer, so a fixed name is safe, and a crash leaves at most one file.
	temp := filepath.Join(filepath.Dir(name), "."+filepath.Base(name)+".nodebridge")
	_ = os.Remove(temp) // creating it says what is wrong
	defer os.Remove(temp)
	if err := writeLike(temp, e.After, name); err != nil {
		return err
	}
	time.Sleep(settleTime)
	if now, err := r.Read(e.Path); err != nil || now != e.Before {
		return ErrChanged
	}
	err := os.Rename(temp, name)
	if errors.Is(err, syscall.EBUSY) {
		return overwrite(name, e.After)
	}
	return err
}

func writeLike(name, text, model string) error {
	info, err := os.Stat(model)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	label := make([]byte, 256)
	if n, err := unix.Getxattr(model, "security.selinux", label); err == nil {
		_ = unix.Fsetxattr(int(f.Fd()), "security.selinux", label[:n], 0) // else it has the directory's, as after an editor
	}
	owner := info.Sys().(*syscall.Stat_t)
	_, err = f.WriteString(text)
	return errors.Join(err, f.Chmod(info.Mode().Perm()), f.Chown(int(owner.Uid), int(owner.Gid)), f.Sync(), f.Close())
}

// overwrite is for a file that is a mount point, as on a node that is itself a container. No rename
// can replace that. One write, padded to the old length, leaves it whole at every step.
func overwrite(name, text string) error {
	f, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err == nil {
		_, err = f.WriteString(text + strings.Repeat("\n", max(0, int(info.Size())-len(text))))
	}
	if err == nil {
		err = f.Truncate(int64(len(text)))
	}
	return errors.Join(err, f.Sync(), f.Close())
}
