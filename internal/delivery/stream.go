package delivery

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

// crowdedQuiet is how long no slot must have finished before one of several live tasks is streamed. Those that finish
// while it is have to wait for it.
const crowdedQuiet = time.Second

// liveWanted is how many live tasks the listing after a page should have, for pickLive to choose from.
func (d *Delivery) liveWanted(before page) uint32 {
	switch {
	case d.groups.queue != nil:
		return maxLive
	case d.Order == BySlot:
		return 1
	case len(before.GetResults()) == 0:
		return maxLive
	}
	return 0
}

// isWaiting reports whether nothing can be delivered until a task ends that has been running for a moment.
func (d *Delivery) isWaiting(p page) bool {
	if d.Order == ByTask {
		return len(p.Results) == 0
	}
	now := d.cluster.Now()
	head := p.GetFirstUnfinished()
	isNext := p.FirstUnfinished != nil && d.groups.next >= head
	if d.groups.queue != nil {
		head, isNext = d.groups.queue.head()
	}
	if head != d.groups.head {
		d.groups.head, d.groups.headSince = head, now
	}
	return isNext && !p.More && (len(p.Results) == 0 || now.Sub(d.groups.headSince) >= minWait)
}

// pickLive begins a group for a live task, if one may be streamed and has written something.
func (d *Delivery) pickLive(p page) error {
	d.keepStanding(p.Live)
	var choices []*messages.LiveTask
	crowded := len(p.Live) > 1 && len(d.Only) != 1 && d.Order == ByTask
	// Tasks that wait for their reader keep their room on the node, which a retry that holds up the reader may need.
	mayAwaitRetry := !crowded && (d.Alone || !d.Release)
	for _, live := range p.Live {
		isNext := d.Order == ByTask || live.Slot == d.groups.head
		if isNext && d.selected(live.Slot) && (live.Last || mayAwaitRetry) {
			choices = append(choices, live)
		}
	}
	if len(choices) == 0 || crowded && d.cluster.Now().Sub(d.lastNew) < crowdedQuiet {
		return nil
	}
	live := choices[d.groups.probes%len(choices)]
	d.groups.probes++
	if !d.Alone {
		from := new(group).wanted(live.Last)
		probe := d.ask(live.Node, &messages.ReadOutputRequest{
			Service: d.job.ID, Node: live.Node, MaxBytes: 1,
			Tasks: []*messages.OutputRange{rangeOf(live.Task, live.Slot, from)},
		}, 0)
		probe.tries = tryOnce
		if err := d.await(probe); err != nil {
			return err
		}
		reply, _ := probe.reply.(*messages.ReadOutputResponse)
		if !slices.ContainsFunc(reply.GetChunks(), func(c *messages.OutputChunk) bool { return len(c.Data) > 0 }) {
			return nil
		}
	}
	d.beginGroup(live.Slot, live.Item)
	d.groups.picked = live
	return nil
}

// keepStanding lets the tasks of a node that paces them write on, while the delivery waits for something else.
func (d *Delivery) keepStanding(live []*messages.LiveTask) {
	if !d.Release || len(live) == 0 || d.Alone || d.groups.standing != nil && !d.poll(d.groups.standing) {
		return
	}
	nothing := rangeOf(live[0].Task, live[0].Slot, offsets{Stdout: skipAll, Stderr: skipAll})
	d.groups.standing = d.ask(live[0].Node, &messages.ReadOutputRequest{
		Service: d.job.ID, Node: live[0].Node, Tasks: []*messages.OutputRange{nothing}, Wait: true,
	}, 0)
	d.groups.standing.tries = tryOnce
}

// streamer follows the slot of the position's group until it has a result.
type streamer struct {
	*Delivery
	group *group
	// live is the slot's last task that was seen live, and reading is nil while that is not being read.
	live    *messages.LiveTask
	reading *question
	// ended is set once live has written all that it will.
	ended bool
}

// stream delivers the position's group as it is written. If the job ends first, the group stays as it is.
func (d *Delivery) stream() (page, error) {
	s := &streamer{Delivery: d, group: d.position.Group}
	defer func() { s.reading.cancel() }()
	d.sink.Begin(s.group.Slot, s.group.Item)
	s.read(d.groups.picked)
	d.groups.picked = nil

	var p page
	for serial := d.serial; ; {
		var live uint32
		if s.reading == nil {
			live = maxLive
		}
		l := d.listAfter(serial, p, live)
		err := s.readUntil(l.question)
		if err == nil {
			p, err = d.awaitPage(l)
		}
		if err != nil {
			l.cancel()
			return p, err
		}
		for _, result := range p.Results {
			serial = result.Serial
			if result.Slot == s.group.Slot {
				return page{}, s.finish(result)
			}
		}
		if p.last() {
			return p, s.readRest()
		}
		for _, live := range p.Live {
			if live.Slot == s.group.Slot && s.reading == nil && (!s.ended || live.Task != s.live.Task) {
				s.read(live)
			}
		}
		if s.reading == nil {
			s.keepStanding(p.Live)
		}
	}
}

// read asks for the next output of a live task. Its standard output has to wait if another attempt may follow.
func (s *streamer) read(live *messages.LiveTask) {
	if live == nil {
		return
	}
	s.live, s.ended = live, false
	s.group.follow(live.Task)
	s.askFrom(s.group.wanted(live.Last), 0)
}

func (s *streamer) askFrom(from offsets, delay time.Duration) {
	s.reading = s.ask(s.live.Node, &messages.ReadOutputRequest{
		Service: s.job.ID, Node: s.live.Node, Wait: true,
		Tasks: []*messages.OutputRange{rangeOf(s.live.Task, s.live.Slot, from)},
	}, delay)
	s.reading.tries = tryOnce
}

// readUntil delivers what the task writes until a listing has its answer.
func (s *streamer) readUntil(listed *question) error {
	for {
		busy := s.reading != nil && s.poll(s.reading)
		if busy {
			if err := s.receive(); err != nil {
				return err
			}
		}
		if s.poll(listed) {
			return nil
		}
		if !busy {
			if err := s.cluster.Wait(); err != nil {
				return err
			}
		}
	}
}

// receive takes a reply. After one that brings nothing, the next listing says which task to read.
func (s *streamer) receive() error {
	reply, _ := s.reading.reply.(*messages.ReadOutputResponse)
	s.reading = nil
	from, size := s.group.wanted(s.live.Last), 0
	for _, chunk := range reply.GetChunks() {
		data, _ := beyond(chunk, *from.of(chunk.Stream))
		*from.of(chunk.Stream) += int64(len(data))
		size += len(data)
		s.ended = s.ended || chunk.End
	}
	if size == 0 {
		return nil
	}
	s.lastNew = s.cluster.Now()
	// The next request is on its way while this reply is written.
	if !s.ended {
		s.askFrom(from, s.paceAfter(reply, size))
	}
	for _, chunk := range reply.Chunks {
		if err := s.takeChunk(chunk); err != nil {
			return err
		}
	}
	if s.group.differs && s.retract(s.group) {
		s.reading.cancel()
		s.read(s.live)
	}
	return s.commit()
}

// readRest delivers the last words of a task that was stopped.
func (s *streamer) readRest() error {
	if s.live == nil || s.ended {
		return nil
	}
	_, err := s.readToEnd(s.live.Node, s.live.Task, s.live.Slot, s.group.wanted(s.live.Last), s.takeChunk)
	return err
}

// finish delivers the rest of the slot's result.
func (s *streamer) finish(result *messages.SlotResult) error {
	s.reading.cancel()
	g := s.group
	g.follow(result.Task)
	for {
		rest := spanOf(result, g.wanted(true))
		if err := s.fetch([]*span{rest}, writer(s.takeBytes)); err != nil {
			return err
		}
		var differs error
		if rest.gone == nil && (g.differs || g.Read.Stdout < g.Printed) {
			if s.retract(g) {
				continue
			}
			differs = ErrDiffers
		}
		s.finishGroup(result, cmp.Or(rest.gone, differs))
		s.position.Ahead = append(s.position.Ahead, result.Serial)
		s.groups.streamed = result.Serial
		return s.commit()
	}
}
