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
	"github.com/tidwall/btree"

	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// hearingTime leaves some of voteTimeout for storing the voter's state.
	hearingTime = voteTimeout / 2
	// troublePause follows a hearing that came to nothing.
	troublePause = time.Second
	maxVoteBytes = 1024
)

// hearing is one ballot before a host's voter. It is held outside the actor, on copies.
type hearing struct {
	question
	host     voter.Voter
	snapshot *registry.Snapshot
	service  *registry.ServiceView
	consents *btree.Map[uint64, consent]
	holders  *btree.Map[string, int]
	state    draftState
	log      hclog.Logger

	// These are the actor's. Overtaken is set if a wait may be out of date by the time that it is cast.
	overtaken bool
	edit      *plumbing.EditEntries
}

// finding is a vote for each task, and any change to the voter's state.
type finding struct {
	votes []voter.Vote
	edit  *plumbing.EditEntries
}

func newHearing(host voter.Voter, q question, snapshot *registry.Snapshot, consents *btree.Map[uint64, consent], holders *btree.Map[string, int], log hclog.Logger) *hearing {
	return &hearing{
		question: q, host: host, snapshot: snapshot, service: snapshot.ServiceView(q.Service),
		consents: consents, holders: holders, log: log,
		state: draftState{stored: snapshot.Section(plumbing.VoterSection(host.Name)), changed: make(map[string][]byte)},
	}
}

func (h *hearing) hold(ctx context.Context) (found *finding) {
	if h.service == nil {
		return h.adjourn("was asked about a service that is gone")
	}
	defer func() {
		if reason := recover(); reason != nil {
			h.log.Error("panic", "reason", fmt.Sprint(reason), "stack", string(debug.Stack()))
			found = h.adjourn(fmt.Sprint("panicked: ", reason))
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, hearingTime)
	defer cancel()
	found = &finding{}
	for _, task := range h.Tasks {
		found.votes = append(found.votes, h.ask(ctx, task))
	}
	if objection := slices.IndexFunc(found.votes, func(v voter.Vote) bool { return v.Wait+v.No != "" }); objection >= 0 && h.service.Spec.Gang {
		// Granting some and taking them back would only wake the gang again.
		found.votes = slices.Repeat(found.votes[objection:objection+1], len(h.Tasks))
	}

	if edit := h.state.edit(h.host.Name); len(edit.Put)+len(edit.Delete) > 0 {
		if err := validate.EditVoterStateRequest(edit); err != nil {
			return h.adjourn("cannot store its state: " + err.Error())
		}
		found.edit = &plumbing.EditEntries{Put: edit.Put, Delete: edit.Delete}
	}
	return found
}

func (h *hearing) ask(ctx context.Context, task *messages.Task) voter.Vote {
	if given, again := h.consents.Get(task.Id); again {
		return voter.Vote{Grant: given.grant}
	}
	if ctx.Err() != nil {
		return voter.Vote{Wait: "voter " + h.host.Name + " has yet to get to it", Retry: time.Millisecond}
	}
	// An update that stops the old task first needs no more than the slot has.
	var leaving consent
	service := h.service.ForTask(task)
	if old := h.snapshot.Predecessor(task); old != nil && service.StopsFirst(old, registry.AnyNode) {
		leaving, _ = h.consents.Get(old.Id)
	}
	vote := h.host.Vote(ctx, voter.Ballot{Spec: service.Spec, Task: task, State: h.state, Holders: func(grant string) int {
		held, _ := h.holders.Get(grant)
		if grant == leaving.grant && held > 0 {
			held--
		}
		return held
	}})
	switch {
	case vote.No != "":
		return voter.Vote{No: asText(vote.No)}
	case vote.Wait != "":
		return voter.Vote{Wait: asText(vote.Wait), Retry: vote.Retry}
	case vote.Grant != asText(vote.Grant):
		return voter.Vote{No: fmt.Sprintf("voter %s gave a grant that is not text of at most %d bytes", h.host.Name, maxVoteBytes)}
	}
	tally(h.holders, vote.Grant, 1)
	return vote
}

// adjourn holds every task back for a while.
func (h *hearing) adjourn(trouble string) *finding {
	vote := voter.Vote{Wait: asText("voter " + h.host.Name + " " + trouble), Retry: troublePause}
	return &finding{votes: slices.Repeat([]voter.Vote{vote}, len(h.Tasks))}
}

// wrote reports whether a change to the voter's state is all the hearing's own. A voter that counts how
// often it is asked would otherwise be asked without end. The hearing may be nil.
func (h *hearing) wrote(effects *plumbing.Effects) bool {
	if h == nil || h.edit == nil {
		return false
	}
	return !slices.ContainsFunc(slices.Concat(effects.GetPut().GetEntries(), effects.GetDeleted().GetEntries()), func(entry *messages.Entry) bool {
		value, changed := h.state.changed[entry.Key]
		return !changed || !bytes.Equal(value, entry.Value)
	})
}

func asText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text[:min(len(text), maxVoteBytes)], "?"), "\x00", "?")
}

// draftState is a voter's state with the changes of one hearing on top.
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
