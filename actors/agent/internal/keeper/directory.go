package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/remove"
)

// A task that is restarted in place finds its directory as it left it, links and all, and the keeper
// may be root. So whatever is done in there is done through an os.Root.

var errLeadsOut = errors.New("it leads out of the task's directory")

// fill writes a task's files, links its volumes, and finds the directory that it starts in. A relative one is
// made, since nothing else could have.
func (h *habitat) fill(own string, launch *wire.Launch) error {
	var root *os.Root
	wanted := string(launch.Dir)
	if len(launch.Files)+len(launch.Mounts) > 0 || filepath.IsLocal(wanted) {
		var err error
		if root, err = os.OpenRoot(own); err != nil {
			return fmt.Errorf("cannot open the task's directory: %w", bare(err))
		}
		defer root.Close()
	}
	for _, file := range launch.Files {
		if file.Secret {
			h.transient = append(h.transient, file.Name)
		}
		if err := h.writeFile(root, file); err != nil {
			return fmt.Errorf("file %q: %w", wire.Text(file.Name, maxName), bare(err))
		}
	}
	for _, mount := range launch.Mounts {
		if err := h.mount(root, mount); err != nil {
			return fmt.Errorf("volume at %q: %w", wire.Text(mount.Target, maxName), bare(err))
		}
	}
	var err error
	switch {
	case wanted == "":
		h.dir = own
	case filepath.IsAbs(wanted):
		h.dir, err = wanted, unix.Access(wanted+"/.", unix.X_OK)
	case filepath.IsLocal(wanted):
		h.dir, err = filepath.Join(own, wanted), h.makeWorkdir(root, filepath.Clean(wanted), launch.Mounts)
	default:
		err = fmt.Errorf("%w; give an absolute path", errLeadsOut)
	}
	if err != nil {
		return fmt.Errorf("working directory %q: %w", wire.Text(wanted, maxName), bare(err))
	}
	return nil
}

func (h *habitat) makeDirs(root *os.Root, path string) error {
	made := "."
	for part := range strings.SplitSeq(path, "/") {
		made = filepath.Join(made, part)
		err := root.Mkdir(made, 0o700)
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		if err == nil && h.credential != nil {
			err = root.Lchown(made, int(h.credential.Uid), int(h.credential.Gid))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeFile replaces whatever has the name, and writes through no link or mount point.
func (h *habitat) writeFile(root *os.Root, file *wire.File) error {
	if !filepath.IsLocal(file.Name) {
		return errLeadsOut
	}
	name := filepath.Clean(file.Name)
	if err := remove.Inside(root.Name(), name); err != nil {
		return err
	}
	if err := h.makeDirs(root, filepath.Dir(name)); err != nil {
		return err
	}
	// A child that was forked while a script is open for writing would keep it from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	out, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = out.Write(file.Content)
	if err == nil && h.credential != nil {
		err = out.Chown(int(h.credential.Uid), int(h.credential.Gid))
	}
	if err == nil {
		err = out.Chmod(fs.FileMode(file.Mode).Perm())
	}
	return errors.Join(err, out.Close())
}

func removeFiles(own string, names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, remove.Inside(own, name))
	}
	return err
}

// admit gives a task's directory to its user, and lets others pass through those above it. They can
// list none of them, and what else is in them is private.
func (k *keeper) admit(key layout.Key, user *syscall.Credential, passages [][]byte) error {
	own := k.dir.Task(key)
	dirs := []string{filepath.Dir(own), filepath.Dir(filepath.Dir(own)), string(k.dir)}
	for _, passage := range passages {
		dirs = append(dirs, string(passage))
	}
	for _, dir := range dirs {
		info, err := os.Stat(dir)
		if err == nil && info.Mode()&0o011 != 0o011 {
			err = os.Chmod(dir, info.Mode()|0o011)
		}
		if err != nil {
			return err
		}
	}
	return os.Lchown(own, int(user.Uid), int(user.Gid))
}
