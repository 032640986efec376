package docker

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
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

// handOverTaskDir gives the task's directory, with all that it holds, to the user of a container that has yet to start.
// An agent that is not root cannot, and lets that user write to the directories instead.
func (t *task) handOverTaskDir(ctx context.Context, id string) error {
	found, err := t.engine.Inspect(ctx, id)
	if err != nil {
		return err
	}
	uid, gid, err := t.resolveUser(ctx, id, found.Config.User)
	if err != nil {
		return err
	}
	err = filepath.WalkDir(t.dir.Task(t.key), func(path string, entry fs.DirEntry, err error) error {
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
			return os.Lchown(path, uid, gid)
		case uid != 0 && info.IsDir() && int(stat.Uid) == os.Geteuid():
			return os.Chmod(path, 0o777)
		}
		return nil
	})
	if err != nil {
		return permanentErrorf("cannot give the task's directory to its user: %v", err)
	}
	return nil
}
