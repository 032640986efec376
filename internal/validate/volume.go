package validate

import (
	"cmp"
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

const maxMounts = 64

// Volume checks a volume that a node says it has.
func Volume(v *messages.Volume) error {
	if !messages.IsEngineName(v.GetEngineName()) || v.Owner == "" || v.Namespace == "" {
		return errors.New("a volume has a namespace, an owner and a name on its node")
	}
	return validateNameIn(v.Namespace, v.Name)
}

// ForgetVolumeRequest checks all that can be checked without a cluster.
func ForgetVolumeRequest(r *messages.ForgetVolumeRequest) error {
	if r.GetName() == "" {
		return errors.New("the request names no volume")
	}
	return cmp.Or(validateRequestID(r.RequestId), validateNameIn(r.Namespace, r.Name))
}

func validateMounts(s *messages.ServiceSpec) *Error {
	t := s.GetTemplate()
	mounts := t.Mounts()
	named := slices.ContainsFunc(mounts, func(mount *messages.Mount) bool {
		return mount.GetPath() == "" && !mount.GetScratch()
	})
	switch {
	case len(t.GetProcessMounts()) > 0 && t.Driver() != messages.ProcessDriver:
		return invalid("volumes", "are only for processes and containers")
	case len(mounts) > maxMounts:
		return invalid("volumes", "are at most %d", maxMounts)
	case s.Gang && named:
		return invalid("volumes",
			"of a gang cannot be named ones, since its slots must be free to move together: mount a path")
	case len(s.Placement.GetReplaces()) > 0 && named:
		return invalid("placement.replaces", "cannot be set with a named volume, which keeps each slot on its own node")
	}
	for i, mount := range mounts {
		problem := cmp.Or(validateTarget(t, mount), validateSource(mount), validateAgainstEarlier(mount, mounts[:i]))
		if problem != nil {
			return problem
		}
		if mount.Shared && s.IsGlobal() {
			return invalid("volumes", "of a global %s cannot be shared, since each node has its own", s.KindName())
		}
	}
	return nil
}

func validateTarget(t *messages.TaskTemplate, mount *messages.Mount) *Error {
	target := path.Clean(mount.GetTarget())
	switch {
	case syntax.NotText(mount.GetPath() + target):
		return invalid("volumes", notTextProblem)
	case t.Container != nil && (!path.IsAbs(target) || target == "/"):
		return invalid("volumes", "the target %q must be an absolute path in the container, other than /",
			mount.GetTarget())
	case t.Container != nil:
		return nil
	case !filepath.IsLocal(target) || target == ".":
		return invalid("volumes", "the target %q of a process must be a path inside its directory, as in data:db",
			mount.GetTarget())
	case mount.ReadOnly:
		return invalid("volumes", "of a process cannot be read-only, since nothing would enforce that")
	}
	for _, other := range t.ProcessMounts {
		if strings.HasPrefix(path.Clean(other.GetTarget()), target+"/") {
			return invalid("volumes", "the target %q is inside the volume at %q", other.Target, target)
		}
	}
	for _, file := range t.Files {
		name := path.Clean(file.GetName())
		if strings.HasPrefix(name+"/", target+"/") || strings.HasPrefix(target, name+"/") {
			return invalid("files."+file.GetName(), "is in the way of the volume at %q: give it another name", target)
		}
	}
	return nil
}

func validateSource(m *messages.Mount) *Error {
	_, isPath := m.GetSource().(*messages.Mount_Path)
	_, isVolume := m.GetSource().(*messages.Mount_Volume)
	switch {
	case m.Scratch && (m.Source != nil || m.Shared || m.External || m.ReadOnly):
		return invalid("volumes", "one that is scratch starts empty, and has only a target")
	case isPath && !path.IsAbs(m.GetPath()):
		return invalid("volumes", "the path %q must be absolute", m.GetPath())
	case isPath && (m.Shared || m.External):
		return invalid("volumes", "the path %q cannot be shared or external, which are for named volumes", m.GetPath())
	case m.External && !isVolume:
		return invalid("volumes", "one that is external needs its name as the source")
	case isVolume && (!syntax.IsName(m.GetVolume()) || len(m.GetVolume()) > syntax.MaxNameLength):
		return invalid("volumes", "%.80q is neither the name of a volume nor a path, which begins with / or ./",
			m.GetVolume())
	}
	return nil
}

// validateAgainstEarlier checks a mount against those that come before it.
func validateAgainstEarlier(mount *messages.Mount, earlier []*messages.Mount) *Error {
	for _, other := range earlier {
		sameVolume := mount.GetVolume() != "" && other.GetVolume() == mount.GetVolume() &&
			other.External == mount.External
		switch {
		case path.Clean(other.Target) == path.Clean(mount.Target):
			return invalid("volumes", "two are mounted at %q", path.Clean(mount.Target))
		case sameVolume && other.Shared != mount.Shared:
			return invalid("volumes", "%s is shared in one place and not in another", mount.GetVolume())
		}
	}
	return nil
}
