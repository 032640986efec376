package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// copyFiles puts the launch's files in a container that has yet to start. They belong to the container's user.
func (t *task) copyFiles(ctx context.Context, id string, launch *driver.Launch) error {
	if len(launch.Files) == 0 {
		return nil
	}
	workdir, uid, gid, err := t.startsAs(ctx, id)
	if err != nil {
		return err
	}
	resolve := t.linkResolver(ctx, id)
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, file := range launch.Files {
		name := path.Join("/", file.Name)
		if !path.IsAbs(file.Name) {
			name = path.Join("/", workdir, file.Name)
		}
		if isHiddenByEngine(name) {
			return permanentErrorf("cannot write %s: the engine mounts its own there, so give the file another name",
				name)
		}
		if file.Secret {
			if err := checkSecretFile(launch, name, resolve); err != nil {
				return err
			}
		}
		header := &tar.Header{
			Name: name[1:], Mode: int64(file.Mode.Perm()), Size: int64(len(file.Content)),
			Uid: uid, Gid: gid, ModTime: time.Now().Truncate(time.Second),
		}
		if err = writer.WriteHeader(header); err == nil {
			_, err = writer.Write(file.Content)
		}
		if err != nil {
			return permanentErrorf("cannot write %s: %v", file.Name, err)
		}
	}
	writer.Close()
	err = t.engine.Extract(ctx, id, archive.Bytes())
	if engine.IsRefusal(err) {
		return permanentErrorf("cannot write its files: %v", err)
	}
	return err
}

// checkSecretFile refuses a path in any volume that outlasts the task, be it the spec's or the image's.
// It follows the container's symbolic links, as the engine will.
func checkSecretFile(launch *driver.Launch, name string, resolve func(string) (string, error)) error {
	var targets []string
	for _, mount := range launch.Spec.Template.Mounts() {
		if !mount.Scratch {
			targets = append(targets, mount.Target)
		}
	}
	for _, volume := range keptImageVolumes(launch) {
		targets = append(targets, volume.ImagePath)
	}
	for _, target := range targets {
		dir, err := resolve(path.Dir(name))
		if err != nil {
			return err
		}
		target, err = resolve(path.Clean(target))
		if err != nil {
			return err
		}
		kept := &messages.Container{Mounts: []*messages.Mount{{Target: target}}}
		if err := validate.SecretFile(kept, path.Join(dir, path.Base(name))); err != nil {
			return permanentErrorf("cannot write %s: %v", name, err)
		}
	}
	return nil
}

// linkResolver returns a function that follows the symbolic links in a clean absolute path of a container.
// It asks the engine once for each directory.
func (t *task) linkResolver(ctx context.Context, id string) func(string) (string, error) {
	resolved := map[string]string{"/": "/"}
	var resolve func(string) (string, error)
	resolve = func(name string) (string, error) {
		if known, found := resolved[name]; found {
			return known, nil
		}
		dir, err := resolve(path.Dir(name))
		if err != nil {
			return "", err
		}
		own := path.Join(dir, path.Base(name))
		target, err := t.engine.LinkTarget(ctx, id, own)
		if engine.IsUnreachable(err) {
			return "", err
		}
		// A path that the engine cannot find is not a link.
		resolved[name] = cmp.Or(target, own)
		return resolved[name], nil
	}
	return resolve
}

// isHiddenByEngine reports whether the engine would take a file, and then hide it as the container starts.
func isHiddenByEngine(name string) bool {
	top, _, _ := strings.Cut(name[1:], "/")
	return slices.Contains([]string{"dev", "proc", "sys"}, top) ||
		slices.Contains([]string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}, name)
}

// startsAs returns the working directory and the user of a container, be they the spec's or the image's.
func (t *task) startsAs(ctx context.Context, id string) (workdir string, uid, gid int, _ error) {
	found, err := t.engine.Inspect(ctx, id)
	if err != nil {
		return "", 0, 0, err
	}
	uid, gid, err = t.resolveUser(ctx, id, found.Config.User)
	return found.Config.WorkingDir, uid, gid, err
}

// resolveUser turns a user, with an optional group, into the numbers that they have in the container.
func (t *task) resolveUser(ctx context.Context, id, userAndGroup string) (uid, gid int, err error) {
	if userAndGroup == "" {
		return 0, 0, nil
	}
	user, group, _ := strings.Cut(userAndGroup, ":")
	uid, gid, err = t.lookUpID(ctx, id, "/etc/passwd", user)
	if err == nil && group != "" {
		gid, _, err = t.lookUpID(ctx, id, "/etc/group", group)
	}
	return uid, gid, err
}

// lookUpID returns the third and fourth fields of the line that has a name or a number. A number needs no line.
func (t *task) lookUpID(ctx context.Context, id, file, name string) (own, group int, err error) {
	table, err := t.engine.ReadFile(ctx, id, file)
	if err != nil && !engine.IsNotFound(err) {
		return 0, 0, err
	}
	for line := range strings.Lines(string(table)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) >= 4 && (fields[0] == name || fields[2] == name) {
			if own, err := strconv.Atoi(fields[2]); err == nil {
				group, _ := strconv.Atoi(fields[3]) // In the table of groups it is no number, and is not wanted.
				return own, group, nil
			}
		}
	}
	own, err = strconv.Atoi(name)
	if err != nil && name != "root" {
		return 0, 0, permanentErrorf("the image has no %q in %s", name, file)
	}
	return own, 0, nil
}
