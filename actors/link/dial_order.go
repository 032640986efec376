package link

import (
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
)

// dialOrder chooses the server that an agent dials next. It tries each once in a round, and one that it
// has been told is the leader before the others.
type dialOrder struct {
	// seeds are those that the agent was given, which stay even if no server lists them.
	seeds, servers []string
	leader         string
	tried          []string
}

func (r *dialOrder) learn(directory *plumbing.Directory) {
	r.leader = directory.Leader
	if len(directory.Servers) > 0 {
		r.servers = directory.Servers
	}
}

// next returns false at the end of a round.
func (r *dialOrder) next(random uint64) (string, bool) {
	known := slices.Concat(r.servers, r.seeds)
	if len(known) == 0 {
		// A server in the same process needs no address.
		known = []string{""}
	}
	left := slices.DeleteFunc(known, func(address string) bool { return slices.Contains(r.tried, address) })
	if r.leader != "" && !slices.Contains(r.tried, r.leader) {
		left = []string{r.leader}
	}
	if len(left) == 0 {
		r.tried, r.leader = nil, ""
		return "", false
	}
	address := left[random%uint64(len(left))]
	r.tried = append(r.tried, address)
	return address, true
}

// connected begins a round in which the server that works now comes last.
func (r *dialOrder) connected(address string) { r.tried, r.leader = []string{address}, "" }
