package supervisor

import (
	"fmt"
	"slices"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

const serverListName = "troupe-servers"

// serverList lists the servers that run in an actor system, so that an agent can find the only one. It is
// kept in that system's registry of processes, since Troupe has no globals.
type serverList struct {
	actor.Process
	mu      sync.Mutex
	servers []*Server
}

func serverListOf(system *actor.ActorSystem) *serverList {
	created := &serverList{Process: system.DeadLetter}
	system.ProcessRegistry.Add(created, serverListName)
	registered, _ := system.ProcessRegistry.GetLocal(serverListName)
	if shared, ok := registered.(*serverList); ok {
		return shared
	}
	return created
}

func (l *serverList) set(server *Server, running bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.servers = slices.DeleteFunc(l.servers, func(other *Server) bool { return other == server })
	if running {
		l.servers = append(l.servers, server)
	}
}

func (l *serverList) only() (*Server, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.servers) != 1 {
		return nil, fmt.Errorf("an agent without a Dialer joins the one server in its actor system, but there are %d: start one first, or set Dialer to a server's", len(l.servers))
	}
	return l.servers[0], nil
}
