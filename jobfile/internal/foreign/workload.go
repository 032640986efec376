// Package foreign is what the importers of other systems' files share: the workloads that they fill in, the printing
// of those as a job file, and the notes that say what did not carry over.
package foreign

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/keys"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

// Unlimited stands for no limit, where a job file needs a time.
const Unlimited = 365 * 24 * time.Hour

// Workload is a service or job that an importer fills in. Its spec is only ever printed, and is checked when that text
// is read. So it may have what a file can have and a spec cannot, such as a relative path or SIGINT.
type Workload struct {
	*keys.Service
	// These two are the service's spec and its template.
	*messages.ServiceSpec
	*messages.TaskTemplate
	// At is where the user declared it.
	At source.Position
	// Origins has where its keys came from, for the faults that are found in their values later.
	Origins map[string]source.Position
	// Dir, if set, is what its paths are relative to.
	Dir string
}

// NewWorkload returns a service whose maps and policies can be written to.
func NewWorkload(namespace, name string, at source.Position) *Workload {
	s := keys.NewService(namespace, name, false)
	s.FilePaths = map[*messages.File]string{}
	s.Spec.Labels = map[string]string{}
	s.Spec.Restart = &messages.RestartPolicy{}
	s.Spec.Update = &messages.UpdatePolicy{}
	s.Spec.Placement = &messages.Placement{}
	s.Spec.Template = &messages.TaskTemplate{
		Env: map[string]string{}, Hooks: &messages.Hooks{}, Stop: &messages.StopPolicy{},
		Resources: &messages.Resources{DeviceMillis: map[string]int64{}},
	}
	origins := map[string]source.Position{}
	return &Workload{Service: s, ServiceSpec: s.Spec, TaskTemplate: s.Spec.Template, At: at, Origins: origins}
}

// SetCount sets the number of slots, unless that goes without saying.
func (w *Workload) SetCount(count uint32) {
	if count != 1 && !w.IsGlobal() {
		w.Count = &count
	}
}

// IsSingle reports whether it is a service with exactly one slot.
func (w *Workload) IsSingle() bool {
	return !w.IsJob() && !w.IsGlobal() && w.Count == nil && len(w.Items) <= 1
}

// AddMount adds to the volumes of its container, or else of its process.
func (w *Workload) AddMount(mount *messages.Mount) {
	if w.Container != nil {
		w.Container.Mounts = append(w.Container.Mounts, mount)
	} else {
		w.ProcessMounts = append(w.ProcessMounts, mount)
	}
}

// Constrain adds a test of a node against one value, or any of several.
func (w *Workload) Constrain(key string, equal bool, values ...string) {
	constraint := &messages.Constraint{Key: key, Negated: !equal, Values: values}
	w.Placement.Constraints = append(w.Placement.Constraints, constraint)
}

// SetDelay makes every restart wait as long.
func (w *Workload) SetDelay(delay time.Duration) {
	w.Restart.Delay, w.Restart.MaxDelay = Duration(delay), Duration(delay)
}

// named is a port, file or sidecar.
type named interface{ GetName() string }

// Find returns the element of that name, or nil.
func Find[T named](list []T, name string) (found T) {
	if i := slices.IndexFunc(list, func(element T) bool { return element.GetName() == name }); i >= 0 {
		found = list[i]
	}
	return found
}

// Put adds an element, in place of any that has its name.
func Put[T named](list *[]T, element T) {
	*list = slices.DeleteFunc(*list, func(other T) bool { return other.GetName() == element.GetName() })
	*list = append(*list, element)
}

// AddOnce adds an element, unless the list has an equal one.
func AddOnce[T proto.Message](list *[]T, element T) {
	if !slices.ContainsFunc(*list, func(other T) bool { return proto.Equal(other, element) }) {
		*list = append(*list, element)
	}
}

// Duration leaves a key unset if the time is zero.
func Duration(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

// Count narrows a number. One that is too large stays so, to be refused when the workload is read.
func Count(n uint64) uint32 { return uint32(min(n, math.MaxUint32)) }

// EverySeconds returns the schedule for a field of seconds, such as */5, that ticks evenly through every minute.
func EverySeconds(field string) (schedule string, ok bool) {
	start, step, stepped := strings.Cut(field, "/")
	if !stepped && start == "*" {
		step = "1"
	}
	n, _ := strconv.Atoi(step)
	return fmt.Sprintf("@every %ds", n), n > 0 && 60%n == 0 && (start == "*" || start == "0" || start == "00")
}

// reference matches ${NAME}.
var reference = source.Pattern(`\$\{[A-Za-z_]\w*\}`)

// QuoteAround is [units.ShellWord], except that the shell fills in each ${NAME} whose name has one of the prefixes.
func QuoteAround(text string, prefixes ...string) string {
	word, from := "", 0
	for _, span := range reference().FindAllStringIndex(text, -1) {
		variable := text[span[0]:span[1]]
		begins := func(prefix string) bool { return strings.HasPrefix(variable, "${"+prefix) }
		if !slices.ContainsFunc(prefixes, begins) {
			continue
		}
		if span[0] > from {
			word += units.ShellWord(text[from:span[0]])
		}
		word += `"` + variable + `"`
		from = span[1]
	}
	if from < len(text) || word == "" {
		word += units.ShellWord(text[from:])
	}
	return word
}
