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
	"github.com/troupe/troupe/internal/remove"
)

// A task that is restarted in place finds its directory as it left it, with any links that it made, and the keeper may
// be root. So everything in that directory is done through an os.Root.

var errOutsideTaskDir = errors.New("it leads out of the task's directory")

// populate writes a task's files, links its volumes, and finds its working directory. A relative working directory
// is created, since nothing else could have created it.
func (s *sandbox) populate(taskDir string, launch *wire.Launch) (err error) {
	var root *os.Root
	wanted := string(launch.Dir)
	if len(launch.Files)+len(launch.Mounts) > 0 || filepath.IsLocal(wanted) {
		if root, err = os.OpenRoot(taskDir); err != nil {
			return fmt.Errorf("cannot open the task's directory: %w", withoutPath(err))
		}
		defer root.Close()
	}
	for _, file := range launch.Files {
		if file.Secret {
			s.transient = append(s.transient, file.Name)
		}
		if err := s.writeFile(root, file); err != nil {
			return fmt.Errorf("file %q: %w", wire.Text(file.Name, maxName), withoutPath(err))
		}
	}
	for _, mount := range launch.Mounts {
		if err := s.mount(root, mount); err != nil {
			return fmt.Errorf("volume at %q: %w", wire.Text(mount.Target, maxName), withoutPath(err))
		}
	}
	switch {
	case wanted == "":
		s.workDir = taskDir
	case filepath.IsAbs(wanted):
		s.workDir = wanted
		err = unix.Access(wanted+"/.", unix.X_OK)
	case filepath.IsLocal(wanted):
		s.workDir = filepath.Join(taskDir, wanted)
		err = s.makeWorkDir(root, filepath.Clean(wanted), launch.Mounts)
	default:
		err = fmt.Errorf("%w; give an absolute path", errOutsideTaskDir)
	}
	if err != nil {
		return fmt.Errorf("working directory %q: %w", wire.Text(wanted, maxName), withoutPath(err))
	}
	return nil
}

// withoutPath drops the operation and the path from an error.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// makeDirs is MkdirAll, but gives the directories that it makes to the task's user.
func (s *sandbox) makeDirs(root *os.Root, path string) error {
	made := "."
	for part := range strings.SplitSeq(path, "/") {
		made = filepath.Join(made, part)
		err := root.Mkdir(made, 0o700)
		if err == nil && s.credential != nil {
			err = root.Lchown(made, int(s.credential.Uid), int(s.credential.Gid))
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// clearPath removes whatever is at a path, and makes the directories above it. It enters no link or mount point.
func (s *sandbox) clearPath(root *os.Root, path string) error {
	if err := remove.Inside(root.Name(), path); err != nil {
		return err
	}
	return s.makeDirs(root, filepath.Dir(path))
}

func (s *sandbox) writeFile(root *os.Root, file *wire.File) error {
	if !filepath.IsLocal(file.Name) {
		return errOutsideTaskDir
	}
	name := filepath.Clean(file.Name)
	if err := s.clearPath(root, name); err != nil {
		return err
	}
	// A child that was forked while a script is open for writing would keep the script from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	out, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = out.Write(file.Content)
	if err == nil && s.credential != nil {
		err = out.Chown(int(s.credential.Uid), int(s.credential.Gid))
	}
	if err == nil {
		err = out.Chmod(fs.FileMode(file.Mode).Perm())
	}
	return errors.Join(err, out.Close())
}

// grantAccess gives a task's directory to its user, and lets other users pass through the directories above it. They
// can list none of those, and everything else in them is private.
func (k *keeper) grantAccess(taskDir string, user *syscall.Credential, parentDirs [][]byte) error {
	serviceDir := filepath.Dir(taskDir)
	dirs := append([]string{serviceDir, filepath.Dir(serviceDir), string(k.dir)}, wire.Strings(parentDirs)...)
	for _, dir := range dirs {
		info, err := os.Stat(dir)
		if err == nil && info.Mode()&0o011 != 0o011 {
			err = os.Chmod(dir, info.Mode()|0o011)
		}
		if err != nil {
			return err
		}
	}
	return os.Lchown(taskDir, int(user.Uid), int(user.Gid))
}
