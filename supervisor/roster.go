package supervisor

import (
	"fmt"
	"slices"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

const rosterName = "troupe-servers"

// roster lists the servers that run in an actor system, so that an agent can find the only one. It is
// kept in that system's registry of processes, since Troupe has no globals.
type roster struct {
	actor.Process
	mu      sync.Mutex
	servers []*Server
}

func rosterOf(system *actor.ActorSystem) *roster {
	fresh := &roster{Process: system.DeadLetter}
	system.ProcessRegistry.Add(fresh, rosterName)
	registered, _ := system.ProcessRegistry.GetLocal(rosterName)
	if shared, ok := registered.(*roster); ok {
		return shared
	}
	return fresh
}

func (r *roster) set(server *Server, running bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.servers = slices.DeleteFunc(r.servers, func(other *Server) bool { return other == server })
	if running {
		r.servers = append(r.servers, server)
	}
}

func (r *roster) only() (*Server, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.servers) != 1 {
		return nil, fmt.Errorf("an agent without a Dialer joins the one server in its actor system, but there are %d: start one first, or set Dialer to a server's", len(r.servers))
	}
	return r.servers[0], nil
}
