package sim

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

// part is a service or a pool of an ApplyRequest.
type part func(*messages.ApplyRequest)

type option func(*messages.ServiceDeclaration)

func requestOf(id string, parts ...part) *messages.ApplyRequest {
	request := &messages.ApplyRequest{RequestId: id}
	for _, add := range parts {
		add(request)
	}
	return request
}

func pool(name string, pool *messages.Pool) part {
	return func(r *messages.ApplyRequest) {
		r.Pools = append(r.Pools, &messages.PoolDeclaration{Name: name, Pool: pool})
	}
}

func countOf(n uint32) *messages.Pool { return &messages.Pool{Kind: &messages.Pool_Count{Count: n}} }

// declare declares a service or a job whose tasks run a script of the fake driver.
func declare(mode messages.Mode, name, script string, options []option) part {
	return func(r *messages.ApplyRequest) {
		declared := &messages.ServiceDeclaration{Spec: &messages.ServiceSpec{
			Name: name, Mode: mode, Restart: &messages.RestartPolicy{},
			Template: &messages.TaskTemplate{Shell: "pretend " + script, Resources: &messages.Resources{}},
		}}
		for _, set := range options {
			set(declared)
		}
		r.Services = append(r.Services, declared)
	}
}

func service(name, script string, options ...option) part {
	return declare(messages.Mode_MODE_REPLICATED, name, script, options)
}

func job(name, script string, options ...option) part {
	return declare(messages.Mode_MODE_JOB, name, script, options)
}

func global(d *messages.ServiceDeclaration) {
	if d.Spec.IsJob() {
		d.Spec.Mode = messages.Mode_MODE_GLOBAL_JOB
	} else {
		d.Spec.Mode = messages.Mode_MODE_GLOBAL
	}
}

func count(n uint32) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Count = proto.Uint32(n) }
}

func each(items ...string) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Itemised, d.Items = true, items }
}

func concurrency(n uint32) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Concurrency = n }
}

func priority(n uint32) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Priority = n }
}

func attempts(n uint32) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Restart.MaxAttempts = proto.Uint32(n) }
}

func noDelay(d *messages.ServiceDeclaration) { d.Spec.Restart.Delay = durationpb.New(0) }

func after(names ...string) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.After = names }
}

func claims(pools ...string) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Template.Claims = pools }
}

func cpus(n int64) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Template.Resources.CpuMillis = n * 1000 }
}

func memoryOf(bytes int64) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Template.Resources.MemoryBytes = bytes }
}

func timeout(limit time.Duration) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Template.Timeout = durationpb.New(limit) }
}

func leased(d *messages.ServiceDeclaration) { d.Spec.Template.Leased = true }

func stopFirst(d *messages.ServiceDeclaration) {
	d.Spec.Update = &messages.UpdatePolicy{Order: messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST}
}
