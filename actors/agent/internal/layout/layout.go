// Package layout names the files in a driver's directory. A driver that has no keeper uses it for its logs.
//
//	keeper.sock, keeper.lock, keeper.log, keeper.state
//	output/<service>/                     the log of a job or service, which package tasklog describes
//	spare-<task>/                         the empty directory of a task that has just ended, for the next
//	tasks/<service>/<slot>-<task>/        the task's own directory
//	tasks/<service>/<slot>-<task>.log     its latest output, if an earlier release stored that
//	tasks/<service>/<slot>-<task>.old     the output before that
package layout

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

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

const sparePrefix = "spare-"

// Spare is where a task's empty directory waits for another task.
func (d Dir) Spare(k Key) string { return string(d) + "/" + sparePrefix + strconv.FormatUint(k.ID, 10) }

// RemoveSpares removes those that a keeper has left.
func (d Dir) RemoveSpares() error {
	return EachName(string(d), func(name string) {
		if strings.HasPrefix(name, sparePrefix) {
			_ = syscall.Rmdir(string(d) + "/" + name) // it stays if it holds anything
		}
	})
}

// Log holds a task's latest output, in the format of earlier releases.
func (d Dir) Log(k Key) string { return d.Task(k) + ".log" }

// OldLog holds the output before that.
func (d Dir) OldLog(k Key) string { return d.Task(k) + ".old" }

// MakeTask creates a task's directory. It never brings back a Dir that was deleted.
func (d Dir) MakeTask(k Key) error {
	path := d.Task(k)
	err := os.Mkdir(path, 0o700)
	// The service's directory can vanish again, with its last other task.
	for try := 0; try < 10 && errors.Is(err, fs.ErrNotExist); try++ {
		err = makeEach(d.tasks(), d.service(k.Service), path)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// makeEach creates those of some directories that are missing, in order.
func makeEach(dirs ...string) error {
	for _, dir := range dirs {
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// RemoveTask removes a task's files, and its service's directory if that leaves it empty. What a job's task has left
// in its directory stays, for as long as its output does.
func (d Dir) RemoveTask(k Key) error {
	err := d.removeOldLogs(k)
	if gone := syscall.Rmdir(d.Task(k)); gone != nil && !errors.Is(gone, fs.ErrNotExist) && !d.IsJob(k.Service) {
		err = errors.Join(err, remove.All(d.Task(k)))
	}
	_ = syscall.Rmdir(d.service(k.Service)) // fails while it has other tasks
	return err
}

func (d Dir) removeOldLogs(k Key) error {
	return errors.Join(remove.All(d.OldLog(k)), remove.All(d.Log(k)))
}

// Known lists the tasks that are held or have files for RemoveTask, in the order of their IDs, as a driver's Open does.
func (d Dir) Known(held []Key) (known []driver.Known, _ error) {
	services, err := d.Services()
	if err != nil {
		return nil, err
	}
	isHeld := map[Key]bool{}
	for _, service := range services {
		isJob := d.IsJob(service)
		err := d.eachTask(service, func(key Key, isLog bool) {
			if isLog || !isJob {
				isHeld[key] = false
			}
		})
		if err != nil {
			return nil, err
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

// TasksWithLogs returns the tasks of a service that have output in the format of earlier releases.
func (d Dir) TasksWithLogs(service uint64) (map[Key]bool, error) {
	tasks := map[Key]bool{}
	err := d.eachTask(service, func(key Key, isLog bool) {
		if isLog {
			tasks[key] = true
		}
	})
	return tasks, err
}

// eachTask visits each directory and each log file of a service's tasks.
func (d Dir) eachTask(service uint64, visit func(key Key, isLog bool)) error {
	return EachName(d.service(service), func(name string) {
		stem, suffix, _ := strings.Cut(name, ".")
		first, second, _ := strings.Cut(stem, "-")
		slot, slotErr := strconv.ParseUint(first, 10, 64)
		id, idErr := strconv.ParseUint(second, 10, 64)
		isLog := suffix == "log" || suffix == "old"
		if slotErr == nil && idErr == nil && (isLog || name == stem) {
			visit(Key{service, slot, id}, isLog)
		}
	})
}

// EachName visits the names in a directory, unsorted, and holds few of them at once. One that is missing is empty.
func EachName(path string, visit func(name string)) error {
	dir, err := os.Open(path)
	if err == nil {
		defer dir.Close()
	}
	for err == nil {
		var names []string
		names, err = dir.Readdirnames(1024)
		for _, name := range names {
			visit(name)
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
