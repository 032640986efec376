package simulate

import (
	"errors"
	"fmt"
	"regexp"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/jobfile"
	"github.com/troupe/troupe/messages"
)

// Tasks that have one name may ask for different things, which one job cannot. So every job's name
// gets a serial number, and every pattern an ending that matches any such number and nothing else.
const (
	serialFormat = "@%08d"
	anySerial    = "@????????"
)

var serials = regexp.MustCompile(`@[0-9?]{8}`)

// asWritten takes the serial numbers out of a message.
func asWritten(message string) error { return errors.New(serials.ReplaceAllString(message, "")) }

// job has a slot for each of the tasks that are alike in name, resources and placement.
type job struct {
	spec   *messages.ServiceSpec
	name   string
	placed uint32
}

// grown returns the spec with one slot more than are placed. A slot that did not fit serves the next
// task of the job.
func (j *job) grown() *messages.ServiceSpec {
	j.spec.Count = proto.Uint32(j.placed + 1)
	return j.spec
}

type likeness struct{ name, spec string }

type jobs struct {
	bySpec map[likeness]*job
	// partners has, for each name, the first job that had a task placed.
	partners map[string]*job
}

func newJobs() *jobs { return &jobs{bySpec: map[likeness]*job{}, partners: map[string]*job{}} }

// of returns the job of a task, or nil if it must be with a task that has not been placed.
func (all *jobs) of(task jobfile.SimulatedTask) *job {
	key := likeness{task.Name, fingerprint(task.Spec)}
	if known := all.bySpec[key]; known != nil {
		return known
	}
	spec := proto.CloneOf(task.Spec)
	spec.Name += fmt.Sprintf(serialFormat, len(all.bySpec))
	for i, name := range spec.Placement.GetWith() {
		partner := all.partners[name]
		if partner == nil {
			return nil
		}
		spec.Placement.With[i] = partner.spec.Name
	}
	for _, patterns := range [][]string{spec.Placement.GetConflicts(), spec.Placement.GetAvoid()} {
		for i := range patterns {
			patterns[i] += anySerial
		}
	}
	all.bySpec[key] = &job{spec: spec, name: task.Name}
	return all.bySpec[key]
}

// count notes that one more of a job's tasks was placed.
func (all *jobs) count(j *job) {
	j.placed++
	if all.partners[j.name] == nil {
		all.partners[j.name] = j
	}
}

// fingerprint is the same for equal messages.
func fingerprint(message proto.Message) string {
	// Only text that is not UTF-8 fails, and the reader refuses that.
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	return string(encoded)
}
