package shards

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// wakesPerPage is how many entities of a shard are woken at a time.
	wakesPerPage = 256
	// While the node has more than maxBacklog deliveries and loads to do, the next page waits for backlogPause.
	maxBacklog, backlogPause = 4096, 20 * time.Millisecond
	// maxWakeTimer is the longest that a shard goes without a look at the clock, which may have been set.
	maxWakeTimer = 10 * time.Minute
	// reminderRetry is the time after which a reminder fires again if the actor has failed on it.
	reminderRetry = 10 * time.Second
)

// wakes finds the entities of a shard whose time has come. The store has them in order, so a shard keeps only the time
// of the next.
type wakes struct {
	// at is in Unix milliseconds, or zero for never.
	at int64
	// pending is the timer for that, or while listing is set, the next step of the list.
	pending *kit.Pending
	listing bool
}

// wakeBy has a shard look for entities to wake no later than a time. Zero is never.
func (h *host) wakeBy(s *shard, at int64) {
	if at == 0 || s.wakes.at != 0 && s.wakes.at <= at {
		return
	}
	s.wakes.at = at
	h.awaitWake(s)
}

func (h *host) awaitWake(s *shard) {
	w := &s.wakes
	if w.listing || w.at == 0 {
		return
	}
	w.pending.Cancel()
	w.pending = h.after(min(max(time.UnixMilli(w.at).Sub(h.now), 0), maxWakeTimer), func() {
		if w.at > h.now.UnixMilli() {
			h.awaitWake(s)
			return
		}
		w.at = 0
		h.listWakes(s, nil)
	})
}

func (h *host) listWakes(s *shard, after *plumbing.Wake) {
	w := &s.wakes
	w.listing = true
	again := func() { h.listWakes(s, after) }
	if s.stopping {
		return
	}
	if len(h.open)+len(h.loads.pending) > maxBacklog {
		w.pending = h.after(backlogPause, again)
		return
	}
	question := &plumbing.ListWakes{Key: s.key, After: after, Limit: wakesPerPage}
	w.pending = kit.Ask(h.c, h.uplink, question, storeTimeout, func(list *plumbing.WakeList, err error) {
		h.handle(func() {
			if err != nil {
				w.pending = h.after(storeBackoff.Cap, again)
			} else if !s.stopping {
				h.wakeListed(s, list.Wakes)
			}
		})
	})
}

func (h *host) wakeListed(s *shard, page []*plumbing.Wake) {
	more := len(page) == wakesPerPage
	for _, next := range page {
		if next.At > h.now.UnixMilli() {
			h.wakeBy(s, next.At)
			more = false
			break
		}
		// An entity that is not loaded yet is woken when it is.
		if e := h.entityOf(s, next.Identity); e.loaded {
			h.wake(e)
			e.settle()
		}
	}
	if more {
		h.listWakes(s, page[len(page)-1])
		return
	}
	s.wakes.listing = false
	h.awaitWake(s)
}

// wake does what an entity's record calls for by now.
func (h *host) wake(e *entity) {
	record, now := h.recordOf(e), h.now.UnixMilli()
	if len(e.stored) > 0 && h.forgetOld(record) || len(h.readyToSend(e)) > 0 {
		h.markDirty(e)
	}
	firing := map[*plumbing.Reminder]bool{}
	for link := e.work.queue.Front(); link != nil && len(record.Reminders) > 0; link = link.Next() {
		firing[link.Value.reminder] = true
	}
	byTime := func(a, b *plumbing.Reminder) int { return cmp.Compare(a.At, b.At) }
	for _, reminder := range slices.SortedStableFunc(slices.Values(record.Reminders), byTime) {
		if reminder.At > now {
			h.wakeBy(e.shard, reminder.At)
			break
		}
		if !firing[reminder] && !e.shard.stopping {
			d := h.newDelivery(e, message{payload: reminder.Message})
			d.reminder = reminder
			h.deliver(d)
		}
	}
}

// wakeAt is the time of a record's first reminder, or else that at which it can be deleted.
func wakeAt(record *plumbing.ActorRecord) (at int64) {
	at = emptyAt(record)
	for _, reminder := range record.Reminders {
		if at == 0 || reminder.At < at {
			at = reminder.At
		}
	}
	return at
}

func findReminder(record *plumbing.ActorRecord, name string) (at int, found bool) {
	byName := func(reminder *plumbing.Reminder, name string) int { return cmp.Compare(reminder.Name, name) }
	return slices.BinarySearchFunc(record.Reminders, name, byName)
}

// setReminder never changes a reminder in place, so a delivery can tell whether its own is still there.
func setReminder(record *plumbing.ActorRecord, reminder *plumbing.Reminder) {
	at, found := findReminder(record, reminder.Name)
	if found {
		record.Reminders = slices.Delete(record.Reminders, at, at+1)
	}
	if reminder.Message != nil {
		record.Reminders = slices.Insert(record.Reminders, at, reminder)
	}
}

// growthBy is at least what setReminder would add to a record's size.
func growthBy(record *plumbing.ActorRecord, reminder *plumbing.Reminder) int {
	if reminder.Message == nil {
		return 0
	}
	if at, found := findReminder(record, reminder.Name); found {
		return max(proto.Size(reminder)-proto.Size(record.Reminders[at]), 0)
	}
	return proto.Size(reminder) + entryBytes
}

// isStale reports whether a delivery, which may be nil, is of a reminder that was replaced or cancelled on its way.
func (h *host) isStale(d *delivery) bool {
	if d == nil || d.reminder == nil {
		return false
	}
	record := h.recordOf(d.entity)
	at, found := findReminder(record, d.reminder.Name)
	return !found || record.Reminders[at] != d.reminder
}

// reminderChanges lets an activation skip the deliveries that are stale. The host may have sent one before it learned
// of the turn that made it so.
type reminderChanges struct {
	// turns counts those that have set or cancelled any. latest has the last such turn for each name.
	turns  uint64
	latest []reminderChange
}

type reminderChange struct {
	name string
	turn uint64
}

// noteReminders is called after each turn that has not failed.
func (a *activation) noteReminders(t *turn) {
	if len(t.reminders) == 0 {
		return
	}
	if a.reminders == nil {
		a.reminders = &reminderChanges{}
	}
	c := a.reminders
	c.turns++
	for _, reminder := range t.reminders {
		if at := c.find(reminder.Name); at >= 0 {
			c.latest[at].turn = c.turns
		} else {
			c.latest = append(c.latest, reminderChange{reminder.Name, c.turns})
		}
	}
}

func (c *reminderChanges) find(name string) int {
	return slices.IndexFunc(c.latest, func(change reminderChange) bool { return change.name == name })
}

// outdate reports whether a parcel has a reminder that the changes, which may be nil, have replaced or cancelled.
func (c *reminderChanges) outdate(sent *parcel) bool {
	if c == nil {
		return false
	}
	applied := func(change reminderChange) bool { return change.turn <= sent.remindersApplied }
	c.latest = slices.DeleteFunc(c.latest, applied)
	return sent.delivery.reminder != nil && c.find(sent.delivery.reminder.Name) >= 0
}

// reminderFired deletes a reminder, or moves it to the first of its times that is yet to come. It leaves one alone
// that the turn has set anew.
func (h *host) reminderFired(d *delivery) {
	fired := d.reminder
	next := &plumbing.Reminder{Name: fired.Name}
	if every := fired.EveryMillis; every > 0 {
		missed := max(h.now.UnixMilli()-fired.At, 0) / every
		next = &plumbing.Reminder{
			Name: fired.Name, At: fired.At + (missed+1)*every, EveryMillis: every, Message: fired.Message,
		}
	}
	h.replaceReminder(d, next)
}

func (h *host) postponeReminder(d *delivery, failure *messages.Failure) {
	e := d.entity
	next := proto.CloneOf(d.reminder)
	next.At = h.now.Add(reminderRetry).UnixMilli()
	h.replaceReminder(d, next)
	const format = "the reminder %q of the actor %q failed, and fires again in %v: %s"
	h.print(e.shard, fmt.Sprintf(format, next.Name, e.shard.nameOf(e.identity), reminderRetry, failure.Message))
}

func (h *host) replaceReminder(d *delivery, next *plumbing.Reminder) {
	if !h.isStale(d) {
		setReminder(h.recordOf(d.entity), next)
		h.markDirty(d.entity)
	}
}
