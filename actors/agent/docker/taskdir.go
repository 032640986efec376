package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

// TaskDirs is for the agent, which puts the inputs of tasks in their directories.
func (d *Driver) TaskDirs() (dir layout.Dir, defaultUser string) { return d.dir, "" }

// mountTaskDir gives a container its task's directory, which the agent has filled if the task has inputs.
func (t *task) mountTaskDir(c *engine.Container) error {
	dir := t.dir.Task(t.key)
	err := t.dir.MakeTask(t.key)
	if err == nil {
		// An entrypoint may change to any user. On the node, the directories above keep other users out.
		err = os.Chmod(dir, 0o777)
	}
	inner, inside := strings.CutPrefix(path.Clean(c.WorkingDir), messages.ContainerTaskDir+"/")
	if inside && err == nil {
		// The engine would make it root's.
		err = makeInside(dir, inner)
	}
	if err != nil {
		return permanentErrorf("cannot make the task's directory: %v", err)
	}
	mount := engine.Mount{Type: "bind", Source: dir, Target: messages.ContainerTaskDir}
	c.HostConfig.Mounts = append(c.HostConfig.Mounts, mount)
	if c.WorkingDir == "" {
		c.WorkingDir = messages.ContainerTaskDir
	}
	return nil
}

// makeInside makes a directory in a task's, and follows no link out of that.
func makeInside(taskDir, name string) error {
	root, err := os.OpenRoot(taskDir)
	if err != nil {
		return err
	}
	defer root.Close()
	return root.MkdirAll(name, 0o755)
}

// handOverTaskDir gives the task's directory, with all that it holds, to the user of a container that has yet to start.
// An agent that is not root cannot, and lets that user write to the directories instead.
func (t *task) handOverTaskDir(ctx context.Context, id string) error {
	_, uid, gid, err := t.startsAs(ctx, id)
	if err != nil {
		return err
	}
	err = filepath.WalkDir(t.dir.Task(t.key), func(name string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil {
			return err
		}
		switch stat := info.Sys().(*syscall.Stat_t); {
		case int(stat.Uid) == uid && int(stat.Gid) == gid:
		case os.Geteuid() == 0:
			return os.Lchown(name, uid, gid)
		case uid != 0 && info.IsDir() && int(stat.Uid) == os.Geteuid():
			return os.Chmod(name, 0o777)
		}
		return nil
	})
	if err != nil {
		return permanentErrorf("cannot give the task's directory to its user: %v", err)
	}
	return nil
}

// reclaimTaskDir has the engine give an agent that is not root the directories that an ended container has made in its
// task's. The agent could not remove what they hold otherwise.
func (t *task) reclaimTaskDir(ctx context.Context, id string) {
	if os.Geteuid() == 0 {
		return
	}
	// To an engine that is not root either, the agent's user is 0.
	for _, owner := range [][2]int{{os.Geteuid(), os.Getegid()}, {0, 0}} {
		// A directory that was shut may hold more, which the next round finds.
		var last []byte
		for {
			archive := foreignDirs(t.dir.Task(t.key), owner[0], owner[1])
			if archive == nil {
				return
			} else if bytes.Equal(archive, last) {
				break
			}
			last = archive
			if err := t.engine.Extract(ctx, id, archive); err != nil {
				t.config.Logger.Warn("cannot take over the directories that a container has made", "error", err)
				return
			}
		}
	}
}

// foreignDirs returns an archive that gives an owner the directories of other users beneath one, or nil if there are
// none. It leaves out those that are empty on the node, since a volume may be mounted there in the container.
func foreignDirs(top string, uid, gid int) []byte {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	_ = filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // what cannot be read is found in the next round
		}
		info, err := entry.Info()
		if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() {
			return nil //nolint:nilerr // it has gone
		}
		if children, err := os.ReadDir(name); err == nil && len(children) == 0 {
			return nil
		}
		return writer.WriteHeader(&tar.Header{
			Typeflag: tar.TypeDir, Name: path.Join(messages.ContainerTaskDir, name[len(top):])[1:] + "/",
			Mode: int64(info.Mode().Perm()), Uid: uid, Gid: gid, ModTime: info.ModTime(),
		})
	})
	if archive.Len() == 0 {
		return nil
	}
	writer.Close()
	return archive.Bytes()
}
