// Package layout names the files in a driver's directory. A driver that has no keeper uses it for its logs.
//
//	keeper.sock, keeper.lock, keeper.log, keeper.state
//	tasks/<service>/<slot>-<task>/        the task's own directory
//	tasks/<service>/<slot>-<task>.log     its latest output
//	tasks/<service>/<slot>-<task>.old     the output before that
package layout

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/messages"
)

// Key is a TaskRef that can key a map.
type Key struct{ Service, Slot, ID uint64 }

// KeyOf returns the key of a task.
func KeyOf(ref *messages.TaskRef) Key { return Key{ref.GetService(), ref.GetSlot(), ref.GetId()} }

// Ref is the inverse of KeyOf.
func (k Key) Ref() *messages.TaskRef {
	return &messages.TaskRef{Service: k.Service, Slot: k.Slot, Id: k.ID}
}

// Dir is the driver's directory, as a clean absolute path.
type Dir string

var managedVolume = regexp.MustCompile(`^troupe-.*-[0-9a-f]{12}$`)

// IsManagedVolume reports whether a name on a node is one that Troupe gives to the volumes that it makes.
func IsManagedVolume(name string) bool { return managedVolume.MatchString(name) }

// Socket is where the keeper listens.
func (d Dir) Socket() string { return string(d) + "/keeper.sock" }

// Lock is held by the keeper for as long as it lives.
func (d Dir) Lock() string { return string(d) + "/keeper.lock" }

// MaxKeeperLog is the size at which the keeper's log is emptied.
const MaxKeeperLog = 1 << 20

// KeeperLog is the keeper's standard output and error.
func (d Dir) KeeperLog() string { return string(d) + "/keeper.log" }

// State is the file in which a keeper records its tasks for the next keeper.
func (d Dir) State() string { return string(d) + "/keeper.state" }

func (d Dir) tasks() string { return string(d) + "/tasks" }

func (d Dir) service(id uint64) string { return d.tasks() + "/" + strconv.FormatUint(id, 10) }

// Task is a task's own directory.
func (d Dir) Task(k Key) string {
	return d.service(k.Service) + "/" + strconv.FormatUint(k.Slot, 10) + "-" + strconv.FormatUint(k.ID, 10)
}

// Log holds a task's latest output.
func (d Dir) Log(k Key) string { return d.Task(k) + ".log" }

// OldLog holds the output before that.
func (d Dir) OldLog(k Key) string { return d.Task(k) + ".old" }

// MakeTask creates a task's directory. It never brings back a Dir that was deleted.
func (d Dir) MakeTask(k Key) error {
	path := d.Task(k)
	err := os.Mkdir(path, 0o700)
	// The service's directory can vanish again, with its last other task.
	for try := 0; try < 10 && errors.Is(err, fs.ErrNotExist); try++ {
		for _, dir := range []string{d.tasks(), d.service(k.Service), path} {
			err = os.Mkdir(dir, 0o700)
			if err != nil && !errors.Is(err, fs.ErrExist) {
				break
			}
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// RemoveTask removes a task's files, and its service's directory if that leaves it empty.
func (d Dir) RemoveTask(k Key) error {
	err := errors.Join(remove.All(d.OldLog(k)), remove.All(d.Log(k)), remove.All(d.Task(k)))
	_ = os.Remove(d.service(k.Service)) // fails while it has other tasks
	return err
}

// Known lists the tasks that are held or have files, in the order of their IDs, as a driver's Open does.
func (d Dir) Known(held []Key) (known []driver.Known, _ error) {
	services, err := names(d.tasks())
	if err != nil {
		return nil, err
	}
	isHeld := map[Key]bool{}
	for _, name := range services {
		service, err := strconv.ParseUint(name, 10, 64)
		if err != nil {
			continue
		}
		tasks, err := d.Tasks(service)
		if err != nil {
			return nil, err
		}
		for key := range tasks {
			isHeld[key] = false
		}
	}
	for _, key := range held {
		isHeld[key] = true
	}
	for key := range isHeld {
		known = append(known, driver.Known{Task: key.Ref(), Held: isHeld[key]})
	}
	slices.SortFunc(known, func(a, b driver.Known) int { return cmp.Compare(a.Task.Id, b.Task.Id) })
	return known, nil
}

// Tasks lists the tasks of a service that have files, and says of each whether it has output.
func (d Dir) Tasks(service uint64) (map[Key]bool, error) {
	entries, err := names(d.service(service))
	tasks := map[Key]bool{}
	for _, name := range entries {
		stem, suffix, _ := strings.Cut(name, ".")
		first, second, _ := strings.Cut(stem, "-")
		slot, slotErr := strconv.ParseUint(first, 10, 64)
		id, idErr := strconv.ParseUint(second, 10, 64)
		isLog := suffix == "log" || suffix == "old"
		if slotErr == nil && idErr == nil && (isLog || name == stem) {
			key := Key{service, slot, id}
			tasks[key] = tasks[key] || isLog
		}
	}
	return tasks, err
}

// names lists a directory, unsorted. One that is missing is empty.
func names(path string) ([]string, error) {
	var entries []string
	dir, err := os.Open(path)
	if err == nil {
		defer dir.Close()
		entries, err = dir.Readdirnames(0)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}
