package registrar

import (
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

type subscriber struct {
	pid     *actor.PID
	section []string
	// version is the last that it was told of, or zero before the first.
	version uint64
}

func (r *registrar) subscribe(c *kit.Context, section []string) {
	s := &subscriber{pid: c.Sender(), section: section}
	if s.pid == nil {
		return
	}
	r.subscribers = slices.DeleteFunc(r.subscribers, func(old *subscriber) bool {
		return old.pid.Equal(s.pid) && slices.Equal(old.section, section)
	})
	r.subscribers = append(r.subscribers, s)
	c.Watch(s.pid)
	if r.serving {
		s.tell(c, r.head.Version, nil)
	}
}

func (r *registrar) unsubscribe(pid *actor.PID) {
	r.subscribers = slices.DeleteFunc(r.subscribers, func(s *subscriber) bool { return s.pid.Equal(pid) })
}

func (r *registrar) notify(c *kit.Context, effects *messages.Effects) {
	for _, s := range r.subscribers {
		if s.version == 0 {
			s.tell(c, r.head.Version, nil)
		} else if own := sectionOf(effects, s.section); own != nil {
			s.tell(c, r.head.Version, own)
		}
	}
}

func (s *subscriber) tell(c *kit.Context, version uint64, effects *messages.Effects) {
	from := s.version
	if effects == nil {
		from = version
	}
	c.Send(s.pid, &messages.Changes{From: from, To: version, Effects: effects})
	s.version = version
}

func sectionOf(effects *messages.Effects, path []string) *messages.Effects {
	for _, name := range path {
		at := slices.IndexFunc(effects.Sections, func(s *messages.SectionEffects) bool { return s.Name == name })
		if at < 0 {
			return nil
		}
		effects = effects.Sections[at].Effects
	}
	return effects
}
