package shards

import (
	"cmp"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
)

const (
	storeTimeout = 5 * time.Second
	// Once the store has not done what it is asked for outageTicks, calls are bounced, and surely have no effect.
	outageTicks = 3
	// reasonNoStore begins what callers are told then.
	reasonNoStore = "the store of actors' state is not available: "
)

var storeBackoff = backoff.Policy{First: 10 * time.Millisecond, Cap: 500 * time.Millisecond}

// request is a series of questions to the store, one at a time.
type request struct {
	// answer is the question that is under way, and pause the wait after a failure.
	answer, pause *kit.Pending
	// abandon takes the question back, as if it had failed.
	abandon func()
	// failures counts those in a row, and problem is the last. since is the tick at which the first was asked.
	failures int
	problem  string
	since    uint64
}

func (r *request) underWay() bool { return r.answer.Waiting() || r.pause.Waiting() }

// repeatNow is for when the link over which the question went has gone.
func (r *request) repeatNow() {
	r.pause.Cancel()
	if r.answer.Waiting() {
		r.answer.Cancel()
		r.abandon()
	}
}

// ask calls either done or failed. After a failure, the next question has to wait a little.
func ask[T proto.Message](h *host, r *request, question proto.Message, done func(T) error, failed func()) {
	if r.failures == 0 {
		r.since = h.ticks
	}
	r.abandon = failed
	r.answer = kit.Ask(h.c, h.uplink, question, storeTimeout, func(answer T, err error) {
		h.handle(func() {
			if err == nil {
				err = done(answer)
			}
			if err == nil {
				r.failures, r.problem = 0, ""
				return
			}
			if r.failures == 0 {
				h.c.Log().Warn("cannot reach the store of actors' state", "error", err)
			}
			r.pause = h.after(storeBackoff.Delay(r.failures, h.c.Random()), func() {})
			r.failures++
			r.problem = clean(err.Error())
			failed()
			h.tellOfStore(r)
		})
	})
}

var errMalformedAnswer = errors.New("its answer is malformed")

func (r *request) reason() string { return reasonNoStore + cmp.Or(r.problem, "it has not answered") }

// storeProblem is empty unless the store has been out for some time.
func (h *host) storeProblem() string {
	for _, r := range []*request{&h.commits.request, &h.loads.request} {
		if r.underWay() && h.ticks-r.since >= outageTicks {
			return r.reason()
		}
	}
	return ""
}

// tellOfStore tells the callers that wait for the store why, so that they can say if their time runs out.
func (h *host) tellOfStore(r *request) {
	waiting := [][]*entity{h.commits.pending, h.commits.entities, h.loads.pending, h.loads.entities}
	for _, s := range h.commits.acquiring {
		waiting = append(waiting, s.byUse.Members())
	}
	for _, entities := range waiting {
		for _, e := range entities {
			if e.work == nil {
				continue
			}
			for _, w := range append(e.work.waiters(), e.work.early...) {
				h.tellDelay(w, r.reason())
			}
		}
	}
}
