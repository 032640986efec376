package troupe

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/internal/named"
)

// Kind is a kind of actor whose state is a protobuf message of the type S.
type Kind[S proto.Message] struct {
	// Name and Version are what a service asks for.
	Name, Version string
	// New makes an actor, each time that one is started. Its state has been read by then, and is empty at first.
	New func(*State[S]) actor.Actor
	// IdleAfter is how long an on-demand actor stays in memory without a message. The default is five minutes.
	IdleAfter time.Duration
	// HungAfter is how long an actor may spend on one message before it is abandoned. The default is a minute. The
	// actor of a job may take as long as it likes.
	HungAfter time.Duration
}

// Stateless is a kind of actor that keeps nothing but what it has in memory. Its replies wait for no store. It gets
// each message at most once. An on-demand one may have a second copy for a few seconds, on a node that is cut off.
type Stateless struct {
	// These are as in Kind.
	Name, Version        string
	New                  func(*Self) actor.Actor
	IdleAfter, HungAfter time.Duration
}

// Plain is a kind whose actors are made from Props of your own. They run as slots or items, and never on demand.
type Plain hosted.Kind

// AnyKind is a [Kind], a [Stateless] or a [Plain].
type AnyKind interface {
	hosted() hosted.Kind
}

// Kinds lists the kinds that a node runs, for its configuration.
func Kinds(kinds ...AnyKind) []hosted.Kind {
	all := make([]hosted.Kind, len(kinds))
	for i, kind := range kinds {
		all[i] = kind.hosted()
	}
	return all
}

func (k Kind[S]) hosted() hosted.Kind {
	kind := hosted.Kind{Name: k.Name, Version: k.Version}
	// Without New, the node refuses the kind as it starts.
	if k.New != nil {
		kind.Named = &named.Kind{
			IdleAfter: k.IdleAfter, HungAfter: k.HungAfter,
			NewState: func(activation named.Activation) named.State { return &stateHolder[S]{Self: Self{activation}} },
			New: func(_ named.Activation, state named.State) actor.Actor {
				return k.New((*State[S])(state.(*stateHolder[S])))
			},
		}
	}
	return kind
}

func (k Stateless) hosted() hosted.Kind {
	kind := hosted.Kind{Name: k.Name, Version: k.Version}
	if k.New != nil {
		kind.Named = &named.Kind{
			IdleAfter: k.IdleAfter, HungAfter: k.HungAfter,
			New: func(activation named.Activation, _ named.State) actor.Actor { return k.New(&Self{activation}) },
		}
	}
	return kind
}

func (k Plain) hosted() hosted.Kind { return hosted.Kind(k) }
