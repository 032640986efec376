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
	"github.com/troupe/troupe/internal/remove"
)

// mount puts a link to a volume's data, or an empty scratch directory, in a task's directory.
func (h *habitat) mount(root *os.Root, mount *wire.Mount) error {
	if !filepath.IsLocal(mount.Target) {
		return errLeadsOut
	}
	target, source := filepath.Clean(mount.Target), string(mount.Source)
	if source == "" {
		h.transient = append(h.transient, target)
		if err := remove.Inside(root.Name(), target); err != nil {
			return err
		}
		return h.makeDirs(root, target)
	}
	if err := h.readySource(source, mount); err != nil {
		return err
	}
	// An earlier run of the task may have put data in place of the link. That is not deleted.
	if info, err := root.Lstat(target); err == nil && info.Mode().Type() != fs.ModeSymlink {
		return errors.New("an earlier run of the task has replaced the link to it")
	}
	if err := remove.Inside(root.Name(), target); err != nil {
		return err
	}
	if err := h.makeDirs(root, filepath.Dir(target)); err != nil {
		return err
	}
	return root.Symlink(source, target)
}

// readySource checks that a mount's data is there, or makes its directory if that is allowed.
func (h *habitat) readySource(source string, mount *wire.Mount) error {
	if mount.Create {
		if err := makeVolume(source); err != nil {
			return fmt.Errorf("cannot make %s: %w", source, bare(err))
		}
	}
	info, err := os.Stat(source)
	missing := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
	switch {
	case missing && mount.IfMissing != "":
		return errors.New(mount.IfMissing)
	case err != nil:
		return fmt.Errorf("%s: %w", source, bare(err))
	case mount.Managed:
		return h.ownVolume(source, info)
	}
	return nil
}

// makeVolume syncs what it makes, since a volume that has been used is never made again.
func makeVolume(path string) error {
	for _, dir := range []string{filepath.Dir(path), path} {
		err := os.Mkdir(dir, 0o700)
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		parent, err := os.Open(filepath.Dir(dir))
		if err != nil {
			return err
		}
		if err := errors.Join(parent.Sync(), parent.Close()); err != nil {
			return err
		}
	}
	return nil
}

// ownVolume gives an empty volume to the task's user. One with another user's data is left as it is.
func (h *habitat) ownVolume(path string, info fs.FileInfo) error {
	if h.credential == nil {
		return nil
	}
	owner := info.Sys().(*syscall.Stat_t).Uid
	switch {
	case owner == h.credential.Uid:
		return nil
	case isEmpty(path):
		return os.Chown(path, int(h.credential.Uid), int(h.credential.Gid))
	case info.Mode().Perm()&0o077 == 0 && h.credential.Uid != 0:
		return fmt.Errorf("its data belongs to user %d; hand it over with chown -R %d:%d %s",
			owner, h.credential.Uid, h.credential.Gid, path)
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

// makeWorkdir makes the relative directory that a task starts in, which may be inside one of its volumes.
func (h *habitat) makeWorkdir(root *os.Root, path string, mounts []*wire.Mount) error {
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
		return h.makeDirs(volume, inner)
	}
	return h.makeDirs(root, path)
}
