package keeper

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/internal/atomicfile"
)

// mount puts a link to a volume's data, or an empty scratch directory, in a task's directory.
func (s *sandbox) mount(root *os.Root, mount *wire.Mount) error {
	if !filepath.IsLocal(mount.Target) {
		return errOutsideTaskDir
	}
	target, source := filepath.Clean(mount.Target), string(mount.Source)
	if source == "" {
		s.transient = append(s.transient, target)
		if err := s.clearPath(root, target); err != nil {
			return err
		}
		return s.makeDirs(root, target)
	}
	if err := s.prepareSource(source, mount); err != nil {
		return err
	}
	// An earlier run of the task may have put data in place of the link. That is not deleted.
	if info, err := root.Lstat(target); err == nil && info.Mode().Type() != fs.ModeSymlink {
		return errors.New("an earlier run of the task has replaced the link to it")
	}
	if err := s.clearPath(root, target); err != nil {
		return err
	}
	return root.Symlink(source, target)
}

// prepareSource checks that a mount's data is there, or makes its directory if that is allowed.
func (s *sandbox) prepareSource(source string, mount *wire.Mount) error {
	if mount.Create {
		if err := makeVolume(source); err != nil {
			return fmt.Errorf("cannot make %s: %w", source, withoutPath(err))
		}
	}
	info, err := os.Stat(source)
	missing := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
	switch {
	case missing && mount.IfMissing != "":
		return errors.New(mount.IfMissing)
	case err != nil:
		return fmt.Errorf("%s: %w", source, withoutPath(err))
	case mount.Managed && s.credential != nil:
		return chownIfEmpty(source, info, s.credential)
	}
	return nil
}

// makeVolume syncs what it makes, since a volume that has been used is never made again.
func makeVolume(path string) error {
	for _, dir := range []string{filepath.Dir(path), path} {
		err := os.Mkdir(dir, 0o700)
		if err == nil {
			err = atomicfile.SyncDir(filepath.Dir(dir))
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// chownIfEmpty gives an empty volume to a user. One with another user's data is left as it is.
func chownIfEmpty(path string, info fs.FileInfo, user *syscall.Credential) error {
	owner := info.Sys().(*syscall.Stat_t).Uid
	switch {
	case owner == user.Uid:
		return nil
	case isEmpty(path):
		return os.Chown(path, int(user.Uid), int(user.Gid))
	case info.Mode().Perm()&0o077 == 0 && user.Uid != 0:
		return fmt.Errorf("its data belongs to user %d; hand it over with chown -R %d:%d %s",
			owner, user.Uid, user.Gid, path)
	}
	return nil
}

func isEmpty(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// makeWorkDir makes the relative directory that a task starts in, which may be inside one of its volumes.
func (s *sandbox) makeWorkDir(root *os.Root, path string, mounts []*wire.Mount) error {
	for _, mount := range mounts {
		inner, inside := strings.CutPrefix(path, filepath.Clean(mount.Target)+"/")
		if !inside || len(mount.Source) == 0 {
			continue
		}
		volume, err := os.OpenRoot(string(mount.Source))
		if err != nil {
			return err
		}
		defer volume.Close()
		return s.makeDirs(volume, inner)
	}
	return s.makeDirs(root, path)
}
