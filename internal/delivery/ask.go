package delivery

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// Patience is how long a node or the cluster may stay out of reach before a reader gives up on it.
	Patience = time.Minute
	// noticeDelay outlasts an election, or the restart of an agent, which are not worth a notice.
	noticeDelay = 3 * time.Second
	sparedBytes = 64 << 10
)

var retryBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: time.Second}

// tries says how long a request is sent again after failures that may pass.
type tries int

const (
	// tryPatiently goes on for as long as Patience, and tells the user.
	tryPatiently tries = iota
	tryOnce
	tryAlways
)

// question is a request that is sent again after each failure that may pass.
type question struct {
	request proto.Message
	// node is the node that answers it, or zero for a server.
	node  uint64
	tries tries

	call         *Call
	failures     int
	failingSince time.Time
	told         bool

	// Once it is settled, it has a reply or an error.
	settled bool
	reply   proto.Message
	err     error
}

// outage is the last failure of a node that has been given up on.
type outage struct {
	at  time.Time
	err error
}

// ask sends a request. A node that has been given up on is not waited for again: it gets one try now and then.
func (r *Reader) ask(node uint64, request proto.Message, delay time.Duration) *question {
	q := &question{request: request, node: node}
	if last, down := r.outages[node]; down && r.cluster.Now().Sub(last.at) < Patience {
		q.settled, q.err = true, last.err
		return q
	}
	r.start(q, delay)
	return q
}

func (r *Reader) start(q *question, delay time.Duration) {
	if read, ok := q.request.(*messages.ReadOutputRequest); ok && r.releases != nil {
		read = proto.CloneOf(read)
		read.Release = &messages.OutputRelease{Tasks: slices.Collect(maps.Values(r.releases))}
		q.request = read
	}
	q.call = r.cluster.Start(q.request, delay)
}

// release lets a task's node delete its output before some offsets. The next read tells it.
func (r *Reader) release(task, slot uint64, before offsets) {
	if r.releases != nil {
		r.releases[task] = rangeOf(task, slot, before)
	}
}

// releaseMost is release for a task that may yet fail. It spares the last bytes, which a summary quotes.
func (r *Reader) releaseMost(task, slot uint64, delivered offsets) {
	if max(delivered.Stdout, delivered.Stderr) > sparedBytes {
		r.release(task, slot, offsets{
			Stdout: max(delivered.Stdout-sparedBytes, 0), Stderr: max(delivered.Stderr-sparedBytes, 0),
		})
	}
}

// forgetReleases drops the releases that a request has carried to the node.
func (r *Reader) forgetReleases(request proto.Message) {
	read, _ := request.(*messages.ReadOutputRequest)
	for _, released := range read.GetRelease().GetTasks() {
		if r.releases[released.Task] == released {
			delete(r.releases, released.Task)
		}
	}
}

// poll reports whether a question is settled, and sends it again if it has failed.
func (r *Reader) poll(q *question) bool {
	if q.settled || !q.call.answered.Load() {
		return q.settled
	}
	err := q.call.err
	switch {
	case err == nil:
		delete(r.outages, q.node)
		r.forgetReleases(q.request)
		q.reply = q.call.reply
	case q.node != 0 && hasCode(err, messages.FailureCode_FAILURE_CODE_REMOVED):
		// The server no longer knows the node's name.
		q.err = fmt.Errorf("node %s was removed", r.nodeName(q.node))
	case !MayPass(err) || q.tries == tryOnce:
		q.err = err
	case r.givesUp(q, err):
		q.err = err
		if q.node != 0 {
			r.outages[q.node] = outage{at: r.cluster.Now(), err: err}
		}
	default:
		r.start(q, retryBackoff.Exact(q.failures))
		q.failures++
		return false
	}
	q.settled = true
	return true
}

func (r *Reader) givesUp(q *question, err error) bool {
	now := r.cluster.Now()
	if q.failures == 0 {
		q.failingSince = now
	}
	if q.tries == tryAlways {
		return false
	}
	waited := now.Sub(q.failingSince)
	if _, down := r.outages[q.node]; down || waited >= Patience {
		return true
	}
	if q.node != 0 && waited >= noticeDelay && !q.told {
		q.told = true
		r.notify(fmt.Sprintf("waiting up to %s for the output on node %s: %s",
			units.Duration(Patience), r.nodeName(q.node), exit.Message(err)))
	}
	return false
}

// await returns when a question is settled. An error is the Cluster's, and ends the work.
func (r *Reader) await(q *question) error {
	for !r.poll(q) {
		if err := r.cluster.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// cancel drops a question, which may be nil.
func (q *question) cancel() {
	if q != nil && !q.settled {
		q.call.Cancel()
	}
}

func hasCode(err error, code messages.FailureCode) bool {
	failure, _ := errors.AsType[*messages.Failure](err)
	return failure.GetCode() == code
}

// MayPass reports whether an error says only that a node or the cluster is out of reach for now.
func MayPass(err error) bool {
	if failure, ok := errors.AsType[*messages.Failure](err); ok {
		return failure.Retryable() || failure.Code == messages.FailureCode_FAILURE_CODE_NODE_UNREACHABLE
	}
	return connect.CodeOf(err) == connect.CodeUnavailable
}
