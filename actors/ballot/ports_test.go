package ballot

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

func tcp(number uint32) *messages.Publication { return &messages.Publication{Number: number} }

func udp(number uint32) *messages.Publication {
	return &messages.Publication{Number: number, Protocol: messages.Protocol_PROTOCOL_UDP}
}

// publishes gives a service one port for each publication, named p0, p1 and so on.
func publishes(publications ...*messages.Publication) rig.Option {
	return func(s *messages.ServiceSpec) {
		for i, p := range publications {
			port := &messages.Port{Name: fmt.Sprint("p", i), Publications: []*messages.Publication{p}}
			s.Template.Ports = append(s.Template.Ports, port)
		}
	}
}

func (b *bench) holds(service uint64) (ports []string) {
	b.Advance(voteTimeout)
	for _, port := range b.Snapshot().Service(service).Published {
		ports = append(ports, port.Text())
	}
	return ports
}

func TestATaskWaitsUntilTheServiceThatHoldsItsPortIsRemoved(t *testing.T) {
	rig.Seeds(t, 5, func(r *rig.Rig) {
		b := newBench(r)
		first := b.Service("first", 0, publishes(tcp(8080)))
		second := b.Service("second", 1, publishes(tcp(8080), tcp(8081)))
		task := b.Create(second, 0)
		b.Crash("ballot/voter-ports")
		rig.EqualSlice(r, "the first's ports", b.holds(first), "8080/tcp")
		rig.EqualSlice(r, "the second's ports", b.holds(second))
		rig.Equal(r, "reason", b.why(task), "port 8080/tcp is published by first")
		b.passed()

		b.Act(first, messages.Verb_VERB_REMOVE)
		rig.EqualSlice(r, "the second's ports", b.holds(second), "8080/tcp", "8081/tcp")
		b.passed(task)
	})
}

func TestPortsAreGrantedForEachProtocolAndKept(t *testing.T) {
	b := newBench(rig.New(t, 1))
	web := b.Service("web", 1, publishes(tcp(8001), udp(8001), tcp(0), tcp(0)))
	held, ports := b.holds(web), b.Snapshot().Service(web).Published
	if len(held) != 4 || held[0] != "8001/tcp" || held[1] != "8001/udp" || held[2] == held[3] {
		t.Fatalf("it holds %v", held)
	}
	for _, port := range ports[2:] {
		if port.Number < 30000 || port.Number > 32767 {
			t.Errorf("%s is not from 30000 to 32767", port.Text())
		}
	}

	b.Service("web", 3, publishes(tcp(8002), udp(8001), tcp(0), tcp(0)), rig.Command("another"))
	b.Act(web, messages.Verb_VERB_STOP)
	rig.EqualSlice(b.Rig, "its ports after a change", b.holds(web), append([]string{"8002/tcp"}, held[1:]...)...)
	b.Service("web", 3)
	rig.EqualSlice(b.Rig, "its ports once it asks for none", b.holds(web))
}

// Such a service could never run, so it is refused rather than left to wait.
func TestAPortThatIsListedTwiceIsGrantedOnlyOnceThatIsMended(t *testing.T) {
	b := newBench(rig.New(t, 1))
	spec := &messages.ServiceSpec{Name: "web", Template: &messages.TaskTemplate{Shell: "work"}}
	publishes(tcp(1234), tcp(1234))(spec)
	err := validate.ApplyRequest(&messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: spec}}})
	rig.Equal(b.Rig, "refusal", fmt.Sprint(err), `service "web": ports.p1.publish: 1234/tcp is published by p0 already`)
	web := b.Service("web", 1, publishes(tcp(1234), tcp(1235)))
	rig.EqualSlice(b.Rig, "its ports", b.holds(web), "1234/tcp", "1235/tcp")
}

func TestTwoServicesSwapPorts(t *testing.T) {
	b := newBench(rig.New(t, 1))
	blue, green := b.Service("blue", 1, publishes(tcp(80))), b.Service("green", 1, publishes(tcp(81)))
	b.Service("blue", 1, publishes(tcp(81)))
	b.Service("green", 1, publishes(tcp(80)))
	rig.EqualSlice(b.Rig, "blue's ports", b.holds(blue), "81/tcp")
	rig.EqualSlice(b.Rig, "green's ports", b.holds(green), "80/tcp")
}

func TestAServiceThatWaitsForAnotherPortKeepsItsOwnAndItsTasks(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.Service("other", 0, publishes(tcp(443)))
	web := b.Service("web", 1, publishes(tcp(80)))
	first := b.place(b.passed(b.Create(web, 0))[0])
	b.Service("web", 1, publishes(tcp(80)), func(s *messages.ServiceSpec) {
		s.Template.Ports[0].Publications = append(s.Template.Ports[0].Publications, tcp(443))
	})
	rig.EqualSlice(b.Rig, "its ports", b.holds(web), "80/tcp")

	b.Report(first, messages.TaskState_TASK_STATE_FAILED)
	next := b.Create(web, 0)
	b.Pass(&plumbing.Reconcile{Service: web, Release: []*messages.TaskRef{next.Ref()}})
	b.passed(next)
}

func TestAStaticPortWaitsWhileItIsPublished(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.Service("web", 0, publishes(udp(53)))
	task := b.task("dns", func(s *messages.ServiceSpec) {
		s.Template.Ports = []*messages.Port{{Name: "dns", Number: 53}}
	})
	rig.Equal(b.Rig, "reason", b.why(task), "its static port 53 is published on every node by web")
	b.Service("web", 0)
	b.Advance(voteTimeout)
	b.passed(task)
}

func TestTheAutomaticPortsRunOutAndComeBack(t *testing.T) {
	b := newBench(rig.New(t, 1))
	var many []*messages.Publication
	for range 64 {
		many = append(many, tcp(0))
	}
	// The range has 43 times 64 ports, and 16 more.
	var last uint64
	for i := range 43 {
		last = b.Service(fmt.Sprint("s", i), 0, publishes(many...))
	}
	late := b.Service("late", 1, publishes(many[:17]...))
	task := b.Create(late, 0)
	rig.Equal(b.Rig, "reason", b.why(task),
		"too few of the 2768 tcp ports from 30000 to 32767 are free: give publish a number")
	rig.Equal(b.Rig, "ports of another protocol", len(b.holds(b.Service("udp", 0, publishes(udp(0))))), 1)
	b.Act(last, messages.Verb_VERB_REMOVE)
	rig.Equal(b.Rig, "its ports", len(b.holds(late)), 17)
	b.passed(task)
}
