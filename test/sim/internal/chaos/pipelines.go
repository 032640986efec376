package chaos

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

// stages are the names that a pipeline takes, in its order.
var stages = names[:4]

// drawPipeline makes jobs of the first services. Each after the first takes the items or the outputs of earlier ones.
func (c *cluster) drawPipeline() {
	c.workload.pipeline = true
	var itemised []string
	for i, name := range stages {
		declared := c.drawStage(name)
		spec := declared.Spec
		spec.Itemised, spec.Count, declared.Items = i == 0 || !c.oneIn(3), nil, nil
		spec.Template.Outputs = []string{"*.out"}
		if i > 0 && spec.Itemised && !c.oneIn(4) {
			spec.ItemsFrom = oneOf(c, itemised...)
		}
		if i > 0 && (spec.ItemsFrom == "" || !c.oneIn(4)) {
			spec.Template.Inputs = append(spec.Template.Inputs, &messages.Input{Job: oneOf(c, stages[:i]...)})
		}
		if !c.oneIn(6) {
			// A stage that cannot be placed leaves the later ones untested.
			spec.Placement, spec.Loaded, spec.Template.SecretEnv = &messages.Placement{}, false, nil
			spec.Template.Resources = &messages.Resources{CpuMillis: 500}
		}
		if c.oneIn(4) {
			spec.Keep = durationpb.New(oneOf(c, time.Second, 10*time.Second))
		}
		if spec.Itemised {
			itemised = append(itemised, name)
		}
		c.drawSize(declared)
		c.workload.files[name] = declared
	}
}

// drawStage draws services until one is a job that could have any place in a pipeline.
func (c *cluster) drawStage(name string) *messages.ServiceDeclaration {
	for {
		declared := c.drawService(name)
		if spec := declared.Spec; spec.Mode == messages.Mode_MODE_JOB && !spec.Gang && spec.Schedule == nil {
			return declared
		}
	}
}

// startPipeline applies all its stages, and has a user run some of their slots again.
func (c *cluster) startPipeline() {
	c.apply(stages...)
	c.every(8*time.Second, c.rerunSlots)
}

func (c *cluster) rerunSlots() {
	first := uint64(c.random.IntN(3))
	c.write("rerun slots", &messages.ActRequest{RequestId: c.requestID(), Actions: []*messages.Action{{
		Name: oneOf(c, stages...), Verb: messages.Verb_VERB_RERUN_SLOTS,
		Slots: []*messages.SlotRange{{First: first, Last: first + uint64(c.random.IntN(2))}},
	}}})
}
