package view

import (
	"fmt"
	"strconv"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// ActorState is what is stored for the actors of one service.
type ActorState struct {
	Namespace string `json:"namespace"`
	Service   string `json:"service"`
	Actors    uint64 `json:"actors"`
	Bytes     uint64 `json:"bytes"`
	// Removed is set if no service has the name now.
	Removed bool `json:"removed"`
}

// NewActorState converts the state of a service.
func NewActorState(info *messages.ActorStateInfo) ActorState {
	return ActorState{
		Namespace: info.Namespace, Service: info.Service, Actors: info.Actors, Bytes: info.Bytes, Removed: info.Removed,
	}
}

// ActorStateColumns is the table of the services that have state.
var ActorStateColumns = []Column[ActorState]{
	{"NAMESPACE", func(s ActorState) console.Span { return plain(s.Namespace) }},
	{"NAME", func(s ActorState) console.Span { return plain(s.Service) }},
	{"ACTORS", func(s ActorState) console.Span { return plain(strconv.FormatUint(s.Actors, 10)) }},
	{"SIZE", func(s ActorState) console.Span { return plain(units.Bytes(int64(s.Bytes))) }},
	{"SERVICE", func(s ActorState) console.Span {
		if s.Removed {
			return console.Yellow.Text("removed")
		}
		return plain("exists")
	}},
}

// DescribeActorState names a service's state in a sentence.
func DescribeActorState(info *messages.ActorStateInfo) string {
	return fmt.Sprintf("the state of %s (%s, %s)",
		Name(info.Namespace, info.Service), units.Count(info.Actors, "actor"), units.Bytes(int64(info.Bytes)))
}
