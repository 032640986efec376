package ballot

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// callTimeout leaves some of voteTimeout for storing the voter's state.
	callTimeout = voteTimeout / 2
	// failurePause is the wait before a call that failed is made again.
	failurePause = time.Second
	maxVoteBytes = 1024
)

// call asks a host's voter about each task of one ballot. It runs outside the actor, on copies of the actor's state.
type call struct {
	request
	host      voter.Voter
	snapshot  *registry.Snapshot
	service   *registry.ServiceView
	approvals approvals
	state     draftState
	log       hclog.Logger

	// Only the actor uses these. stale is set if a wait may be out of date by the time that it is cast, and storing
	// once the call has returned with changes to the state.
	stale, storing bool
}

// callResult is a vote for each task, and any change to the voter's state.
type callResult struct {
	votes []voter.Vote
	edit  *plumbing.EditEntries
}

func (v *customVoter) newCall(c *kit.Context, r request) *call {
	snapshot := v.registry.Snapshot()
	return &call{
		request: r, host: v.host, snapshot: snapshot, service: snapshot.ServiceView(r.Service), log: c.Log(),
		approvals: approvals{*v.approvals.byTask.Copy(), *v.approvals.holders.Copy()},
		state:     draftState{snapshot.Section(plumbing.VoterSection(v.host.Name)), make(map[string][]byte)},
	}
}

func (c *call) run(ctx context.Context) (result callResult, _ error) {
	if c.service == nil {
		return c.failed("was asked about a service that is gone"), nil
	}
	defer func() {
		if reason := recover(); reason != nil {
			c.log.Error("panic", "reason", fmt.Sprint(reason), "stack", string(debug.Stack()))
			result = c.failed(fmt.Sprint("panicked: ", reason))
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, task := range c.Tasks {
		result.votes = append(result.votes, c.ask(ctx, task))
	}
	objection := slices.IndexFunc(result.votes, func(v voter.Vote) bool { return v.Wait+v.No != "" })
	if objection >= 0 && c.service.Spec.Gang {
		// Granting some of a gang's tasks and taking that back would only wake the gang again.
		result.votes = slices.Repeat(result.votes[objection:objection+1], len(c.Tasks))
	}

	if edit := c.state.edit(c.host.Name); len(edit.Put)+len(edit.Delete) > 0 {
		if err := validate.EditVoterStateRequest(edit); err != nil {
			return c.failed("cannot store its state: " + err.Error()), nil
		}
		result.edit = &plumbing.EditEntries{Put: edit.Put, Delete: edit.Delete}
	}
	return result, nil
}

func (c *call) ask(ctx context.Context, task *messages.Task) voter.Vote {
	if given, again := c.approvals.byTask.Get(task.Id); again {
		return voter.Vote{Grant: given.grant}
	}
	if ctx.Err() != nil {
		return voter.Vote{Wait: "voter " + c.host.Name + " has yet to get to it", Retry: time.Millisecond}
	}
	// An update that stops the old task first needs no more than the slot has.
	var replaced approval
	service := c.service.ForTask(task)
	if old := c.snapshot.Predecessor(task); old != nil && service.StopsFirst(old, registry.AnyNode) {
		replaced, _ = c.approvals.byTask.Get(old.Id)
	}
	holders := func(grant string) int {
		held, _ := c.approvals.holders.Get(grant)
		if grant == replaced.grant && held > 0 {
			held--
		}
		return held
	}
	vote := c.host.Vote(ctx, voter.Ballot{Spec: service.Spec, Task: task, State: c.state, Holders: holders})
	switch {
	case vote.No != "":
		return voter.Vote{No: sanitize(vote.No)}
	case vote.Wait != "":
		return voter.Vote{Wait: sanitize(vote.Wait), Retry: vote.Retry}
	case vote.Grant != sanitize(vote.Grant):
		const format = "voter %s gave a grant that is not text of at most %d bytes"
		return voter.Vote{No: fmt.Sprintf(format, c.host.Name, maxVoteBytes)}
	}
	c.approvals.count(vote.Grant, 1)
	return vote
}

// failed returns a result that holds every task back for a while.
func (c *call) failed(problem string) callResult {
	vote := voter.Vote{Wait: sanitize("voter " + c.host.Name + " " + problem), Retry: failurePause}
	return callResult{votes: slices.Repeat([]voter.Vote{vote}, len(c.Tasks))}
}

// wrote reports whether a change to the voter's state is all the call's own. Such a change must not wake the service,
// or a voter that counts how often it is asked would be asked without end. The call may be nil.
func (c *call) wrote(effects *plumbing.Effects) bool {
	if c == nil || !c.storing {
		return false
	}
	entries := slices.Concat(effects.GetPut().GetEntries(), effects.GetDeleted().GetEntries())
	return !slices.ContainsFunc(entries, func(entry *messages.Entry) bool {
		value, changed := c.state.changed[entry.Key]
		return !changed || !bytes.Equal(value, entry.Value)
	})
}

// sanitize makes a host's text fit to be stored, and to be put in a variable.
func sanitize(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text[:min(len(text), maxVoteBytes)], "?"), "\x00", "?")
}

// draftState is a voter's stored state with the changes of one call on top.
type draftState struct {
	stored  *registry.Snapshot
	changed map[string][]byte
}

func (s draftState) Get(key string) []byte {
	value, changed := s.changed[key]
	if !changed {
		value = s.stored.Entry(key).GetValue()
	}
	return append([]byte(nil), value...)
}

func (s draftState) Put(key string, value []byte) { s.changed[key] = bytes.Clone(value) }

func (s draftState) edit(name string) *messages.EditVoterStateRequest {
	edit := &messages.EditVoterStateRequest{Voter: name}
	for _, key := range slices.Sorted(maps.Keys(s.changed)) {
		switch value := s.changed[key]; {
		case bytes.Equal(value, s.stored.Entry(key).GetValue()):
		case len(value) == 0:
			edit.Delete = append(edit.Delete, key)
		default:
			edit.Put = append(edit.Put, &messages.Entry{Key: key, Value: value})
		}
	}
	return edit
}
