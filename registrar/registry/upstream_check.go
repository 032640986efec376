package registry

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

// inOrderOfItems returns the positions of a request's services, with each job after the one whose items it takes.
func (s *Snapshot) inOrderOfItems(services []*messages.ServiceDeclaration) (order []int) {
	declared := make(map[name]int, len(services))
	for i, service := range services {
		declared[name{cmp.Or(service.Spec.Namespace, messages.DefaultNamespace), service.Spec.Name}] = i
	}
	seen := make(map[name]bool, len(services))
	var visit func(job name)
	visit = func(job name) {
		if job.text == "" || seen[job] {
			return
		}
		seen[job] = true
		at, inRequest := declared[job]
		if !inRequest {
			visit(name{job.scope, s.Spec(s.ServiceNamed(job.scope, job.text)).GetItemsFrom()})
			return
		}
		visit(name{job.scope, services[at].Spec.ItemsFrom})
		order = append(order, at)
	}
	for _, service := range services {
		visit(name{cmp.Or(service.Spec.Namespace, messages.DefaultNamespace), service.Spec.Name})
	}
	return order
}

// checkItemSource runs before a spec is stored, since the items of a job in a cycle would have no owner.
func (s *Snapshot) checkItemSource(spec *messages.ServiceSpec) *messages.Failure {
	chain := []string{spec.Name}
	for from := spec.ItemsFrom; from != ""; {
		chain = append(chain, from)
		source := s.Spec(s.ServiceNamed(spec.Namespace, from))
		switch {
		case from == spec.Name:
			return messages.Failf(invalid, "job %q: each: %s is a cycle, so none of them has items", spec.Name,
				strings.Join(chain, " → "))
		case source == nil:
			return messages.Failf(invalid, "job %q: each: there is no job %q in namespace %s", spec.Name, from,
				spec.Namespace)
		}
		from = source.ItemsFrom
	}
	return nil
}

// withItemFormat gives a spec the format of the items that it takes from another job. It changes only a copy.
func (s *Snapshot) withItemFormat(spec *messages.ServiceSpec) *messages.ServiceSpec {
	if spec.ItemsFrom == "" {
		return spec
	}
	format := s.SpecOf(s.itemOwner(s.ServiceID(spec.Namespace, spec.ItemsFrom))).GetTemplate().GetItemFormat()
	if !proto.Equal(format, spec.Template.ItemFormat) {
		spec = proto.CloneOf(spec)
		spec.Template.ItemFormat = format
	}
	return spec
}

// checkPipelines checks that some services have the upstream jobs that they name, and still suit their downstream ones.
func (s *Snapshot) checkPipelines(services []uint64) *messages.Failure {
	seen := make(map[uint64]bool)
	for queue := slices.Clone(services); len(queue) > 0; queue = queue[1:] {
		if seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		service := s.Service(queue[0])
		spec := s.Spec(service)
		downstream := slices.DeleteFunc(s.dependentsOf(service), func(id uint64) bool {
			return !slices.Contains(s.SpecOf(id).Upstream(), service.Name)
		})
		queue = append(queue, downstream...)
		if service.Removed && len(downstream) > 0 {
			return s.stillNeeded(spec, downstream)
		}
		if failure := s.checkUpstream(spec); failure != nil && !service.Removed {
			return failure
		}
	}
	return nil
}

func (s *Snapshot) stillNeeded(spec *messages.ServiceSpec, downstream []uint64) *messages.Failure {
	var names []string
	for _, id := range downstream {
		names = append(names, s.Service(id).Name)
	}
	return messages.Failf(conflict,
		"the items or outputs of %s are used by %s: remove those with it, or change them first",
		spec.Name, strings.Join(describe.FirstFew(names), ", "))
}

func (s *Snapshot) checkUpstream(spec *messages.ServiceSpec) *messages.Failure {
	refuse := func(key, format string, args ...any) *messages.Failure {
		return messages.Failf(invalid, "%s %q: %s: "+format, append([]any{spec.KindName(), spec.Name, key}, args...)...)
	}
	for _, input := range spec.Template.Inputs {
		switch other := s.Spec(s.ServiceNamed(spec.Namespace, input.Job)); {
		case input.Job == "":
		case !other.IsJob():
			return refuse("inputs", "there is no job %q in namespace %s", input.Job, spec.Namespace)
		case len(other.Template.Outputs) == 0:
			return refuse("inputs", "%s has no outputs: give it some, or name it under after instead", input.Job)
		}
	}
	if spec.ItemsFrom == "" {
		return nil
	}
	if source := s.Spec(s.ServiceNamed(spec.Namespace, spec.ItemsFrom)); !source.IsJob() || !source.Itemised {
		return refuse("each", "%s is not a job with items of its own or of another job", spec.ItemsFrom)
	}
	// Only now is it known which columns the job's command can name.
	declared := &messages.ServiceDeclaration{Spec: s.withItemFormat(spec)}
	request := &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{declared}}
	if err := validate.ApplyRequest(request); err != nil {
		return messages.Failf(invalid, "%v", err)
	}
	return nil
}
