// Package remove deletes files that a task could have tampered with. It follows no link and enters no mount point,
// so it cannot reach data that lives elsewhere.
//
// Device numbers do not show a bind mount. But the kernel refuses to remove a mount point with EBUSY before it
// looks whether the directory is empty. So a directory is entered only after it was refused for not being empty.
package remove

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

var (
	// ErrMounted is wrapped by the error for a mount point that was left in place.
	ErrMounted = errors.New("something is mounted there; unmount it")
	// ErrNotDirectory is wrapped by the error for a path that leads through a link or a file.
	ErrNotDirectory = errors.New("it is a link or a file, and not a directory")
)

// directory is an *os.Root, or the whole file system.
type directory interface {
	Name() string
	Remove(name string) error
	Chmod(name string, mode fs.FileMode) error
	OpenRoot(name string) (*os.Root, error)
}

// fileSystem takes whole paths as names.
type fileSystem struct{}

func (fileSystem) Name() string                              { return "" }
func (fileSystem) Remove(path string) error                  { return os.Remove(path) }
func (fileSystem) Chmod(path string, mode fs.FileMode) error { return os.Chmod(path, mode) }
func (fileSystem) OpenRoot(path string) (*os.Root, error)    { return os.OpenRoot(path) }

// All removes a file or a tree, even one with directories that their owner may not read or change. A mount point
// stays, with the directories that lead to it. All removes the rest, and returns the first error. A path that does
// not exist is no error.
func All(path string) error {
	if path == "" {
		return nil
	}
	return tree(fileSystem{}, filepath.Clean(path))
}

// Inside is All for a relative path inside dir. It also refuses links and mount points on the way to that path,
// starting with dir itself. Directories between the two are removed if they were empty.
func Inside(dir, path string) error {
	if !filepath.IsLocal(path) {
		return fmt.Errorf("remove %s: it is not inside %s", path, dir)
	}
	dir, path = filepath.Clean(dir), filepath.Clean(path)
	info, err := os.Lstat(dir)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s: %w", dir, ErrNotDirectory)
	}
	// The test for a mount point would remove dir if it were empty.
	first, _, _ := strings.Cut(path, "/")
	if _, err := os.Lstat(filepath.Join(dir, first)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	root, err := removeOrEnter(fileSystem{}, dir)
	if root == nil {
		return err
	}
	defer root.Close()
	return inside(root, path)
}

// IfEmpty removes a link or an empty directory, and leaves a directory that holds anything. It fails for a mount point.
func IfEmpty(path string) error {
	dir, err := removeOrEnter(fileSystem{}, path)
	if dir == nil {
		return err
	}
	return dir.Close()
}

func inside(parent *os.Root, path string) error {
	name, rest, nested := strings.Cut(path, "/")
	if !nested {
		return tree(parent, name)
	}
	info, err := parent.Lstat(name)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s: %w", filepath.Join(parent.Name(), name), ErrNotDirectory)
	}
	dir, err := removeOrEnter(parent, name)
	if dir == nil {
		return err
	}
	defer dir.Close()
	return inside(dir, rest)
}

func tree(parent directory, name string) error {
	dir, err := removeOrEnter(parent, name)
	if dir == nil {
		return err
	}
	defer dir.Close()
	entries, err := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		err = cmp.Or(err, tree(dir, entry.Name()))
	}
	if err != nil {
		return err
	}
	return removeEntry(parent, name)
}

// removeOrEnter removes a file, a link or an empty directory. It opens a directory that is not empty.
func removeOrEnter(parent directory, name string) (*os.Root, error) {
	err := removeEntry(parent, name)
	if !errors.Is(err, syscall.ENOTEMPTY) && !errors.Is(err, syscall.EEXIST) {
		return nil, err
	}
	dir, err := parent.OpenRoot(name)
	if err == nil {
		if _, err = dir.Stat("."); err == nil {
			return dir, nil
		}
		dir.Close()
	}
	if errors.Is(err, fs.ErrPermission) && parent.Chmod(name, 0o700) == nil {
		return parent.OpenRoot(name)
	}
	return nil, err
}

func removeEntry(parent directory, name string) error {
	err := parent.Remove(name)
	if root, entered := parent.(*os.Root); entered && errors.Is(err, fs.ErrPermission) {
		_ = root.Chmod(".", 0o700) // if this fails, so does the second try
		err = root.Remove(name)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, syscall.EBUSY):
		return fmt.Errorf("%s: %w", filepath.Join(parent.Name(), name), ErrMounted)
	}
	return err
}

// Ephemeral removes a temporary directory, except for the paths beneath it that are to be kept. If the directory of
// volumes is inside it, and any volume holds data, it leaves that directory too and returns true.
func Ephemeral(ephemeral, volumes string, keep ...string) (keptVolumes bool, err error) {
	inner, err := filepath.Rel(ephemeral, volumes)
	keptVolumes = err == nil && filepath.IsLocal(inner) && !removeEmptyVolumes(volumes)
	if keptVolumes {
		keep = append([]string{volumes}, keep...)
	}
	// It is true for the paths that stay whole, and false for the directories that lead to them.
	kept := map[string]bool{}
	for _, path := range keep {
		path = filepath.Clean(path)
		kept[path] = true
		for dir := filepath.Dir(path); dir != path; path, dir = dir, filepath.Dir(dir) {
			if !kept[dir] {
				kept[dir] = false
			}
		}
	}
	return keptVolumes, allBut(filepath.Clean(ephemeral), kept)
}

func allBut(path string, kept map[string]bool) error {
	whole, stays := kept[path]
	if !stays {
		return All(path)
	} else if whole {
		return nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		err = errors.Join(err, allBut(filepath.Join(path, entry.Name()), kept))
	}
	return err
}

// removeEmptyVolumes reports whether it could remove them all, and then their directory.
func removeEmptyVolumes(volumes string) bool {
	entries, _ := os.ReadDir(volumes) // what it misses keeps the directory from being removed
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			_ = os.Remove(filepath.Join(volumes, entry.Name())) // fails for a directory that holds anything
		}
	}
	err := os.Remove(volumes)
	return err == nil || errors.Is(err, fs.ErrNotExist)
}
