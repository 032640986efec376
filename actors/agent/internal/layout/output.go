package layout

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"github.com/troupe/troupe/internal/remove"
)

// JobMark is the name of an empty file in the Output of a job.
const JobMark = "job"

func (d Dir) outputs() string { return string(d) + "/output" }

// Output is the directory with the log of a job or service.
func (d Dir) Output(service uint64) string {
	return d.outputs() + "/" + strconv.FormatUint(service, 10)
}

// MakeOutput creates that directory. It never brings back a Dir that was deleted.
func (d Dir) MakeOutput(service uint64) error { return makeEach(d.outputs(), d.Output(service)) }

// MarkJob records that the output and the directories of a service's tasks stay until they expire.
func (d Dir) MarkJob(service uint64) error {
	if err := d.MakeOutput(service); err != nil {
		return err
	}
	return Touch(d.Output(service) + "/" + JobMark)
}

// IsJob reports whether MarkJob was called. In doubt it says yes, so that nothing is deleted by mistake.
func (d Dir) IsJob(service uint64) bool {
	_, err := os.Stat(d.Output(service) + "/" + JobMark)
	return !errors.Is(err, fs.ErrNotExist)
}

// Touch makes an empty file, unless there is one.
func Touch(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// Services lists the jobs and services that have a log or directories of tasks, in order.
func (d Dir) Services() (services []uint64, _ error) {
	add := func(name string) {
		if service, err := strconv.ParseUint(name, 10, 64); err == nil {
			services = append(services, service)
		}
	}
	err := errors.Join(EachName(d.tasks(), add), EachName(d.outputs(), add))
	slices.Sort(services)
	return slices.Compact(services), err
}

// RemoveTasksBelow removes the files of a service's tasks whose IDs are below a bound, even those of a job.
func (d Dir) RemoveTasksBelow(service, below uint64) error {
	var problem error
	err := d.eachTask(service, func(key Key, _ bool) {
		if key.ID >= below {
			return
		}
		if err := errors.Join(d.removeOldLogs(key), remove.All(d.Task(key))); problem == nil {
			problem = err
		}
	})
	_ = os.Remove(d.service(service)) // fails while it has other tasks
	return errors.Join(err, problem)
}

// RemoveService removes the log of a job or service, and the files of all its tasks.
func (d Dir) RemoveService(service uint64) error {
	return errors.Join(remove.All(d.service(service)), remove.All(d.Output(service)))
}
