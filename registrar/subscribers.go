package registrar

import (
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

type subscription struct {
	pid     *actor.PID
	section []string
	// version is the last that it was told of, or zero before the first.
	version uint64
}

type subscribers []*subscription

// add subscribes the sender, and tells it the present version if there is one.
func (all *subscribers) add(c *kit.Context, section []string, version uint64) {
	s := &subscription{pid: c.Sender(), section: section}
	if s.pid == nil {
		return
	}
	*all = append(slices.DeleteFunc(*all, func(old *subscription) bool {
		return old.pid.Equal(s.pid) && slices.Equal(old.section, section)
	}), s)
	c.Watch(s.pid)
	if version > 0 {
		s.tell(c, version, nil)
	}
}

func (all *subscribers) remove(pid *actor.PID) {
	*all = slices.DeleteFunc(*all, func(s *subscription) bool { return s.pid.Equal(pid) })
}

func (all subscribers) notify(c *kit.Context, version uint64, effects *plumbing.Effects) {
	for _, s := range all {
		if s.version == 0 {
			s.tell(c, version, nil)
		} else if own := sectionOf(effects, s.section); own != nil {
			s.tell(c, version, own)
		}
	}
}

// replay passes on another writer's commits, to those for whom they leave no gap.
func (all subscribers) replay(c *kit.Context, commits []*plumbing.Changes) {
	for _, s := range all {
		for _, commit := range commits {
			if s.version == commit.From {
				s.tell(c, commit.To, commit.Effects)
			}
		}
	}
}

// wake says only that there is a newer snapshot.
func (all subscribers) wake(c *kit.Context, version uint64) {
	for _, s := range all {
		if s.version < version {
			s.tell(c, version, nil)
		}
	}
}

func (s *subscription) tell(c *kit.Context, version uint64, effects *plumbing.Effects) {
	from := s.version
	if effects == nil {
		from = version
	}
	c.Send(s.pid, &plumbing.Changes{From: from, To: version, Effects: effects})
	s.version = version
}

func sectionOf(effects *plumbing.Effects, path []string) *plumbing.Effects {
	for _, name := range path {
		at := slices.IndexFunc(effects.Sections, func(s *plumbing.SectionEffects) bool { return s.Name == name })
		if at < 0 {
			return nil
		}
		effects = effects.Sections[at].Effects
	}
	return effects
}
