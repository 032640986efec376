package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// Server is a member of the control plane.
type Server struct {
	Name        string `json:"name"`
	Address     string `json:"address"`
	PeerAddress string `json:"peer_address"`
	Leader      bool   `json:"leader"`
	Voter       bool   `json:"voter"`
	// Alive is nil if the server that answered is too old to say.
	Alive *bool `json:"alive"`
}

// NewServer converts a server.
func NewServer(s *messages.ServerInfo) Server {
	return Server{
		Name: s.Name, Address: s.Address, PeerAddress: s.PeerAddress, Leader: s.Leader, Voter: s.Voter, Alive: s.Alive,
	}
}

// ServerColumns is the table of servers.
var ServerColumns = []Column[Server]{
	{"NAME", func(s Server) console.Span { return plain(s.Name) }},
	{"ROLE", func(s Server) console.Span {
		switch {
		case s.Leader:
			return console.Green.Text("leader")
		case s.Voter:
			return plain("voter")
		}
		return console.Yellow.Text("learner")
	}},
	{"ALIVE", func(s Server) console.Span {
		switch {
		case s.Alive == nil:
			return plain("")
		case *s.Alive:
			return plain("yes")
		}
		return console.Red.Text("no")
	}},
	{"ADDRESS", func(s Server) console.Span { return plain(s.Address) }},
	{"PEER", func(s Server) console.Span { return plain(s.PeerAddress) }},
}

// Token is a credential, without its secret.
type Token struct {
	ID        string     `json:"id"`
	Role      string     `json:"role"`
	CreatedAt *time.Time `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
}

// NewToken converts a credential.
func NewToken(t *messages.TokenInfo) Token {
	return Token{
		ID: t.Id, Role: enumWord(t.Role, "ROLE_"),
		CreatedAt: optionalTime(t.CreatedAt), ExpiresAt: optionalTime(t.ExpiresAt),
	}
}

// TokenColumns is the table of tokens.
var TokenColumns = []Column[Token]{
	{"ID", func(t Token) console.Span { return plain(t.ID) }},
	{"ROLE", func(t Token) console.Span { return plain(t.Role) }},
	{"CREATED", func(t Token) console.Span { return plain(localTime(t.CreatedAt)) }},
	{"EXPIRES", func(t Token) console.Span {
		switch {
		case t.ExpiresAt == nil:
			return plain("never")
		case t.ExpiresAt.Before(time.Now()):
			return console.Faint.Text(localTime(t.ExpiresAt) + " (expired)")
		}
		return plain(localTime(t.ExpiresAt))
	}},
}

// Pool is a set of values that the cluster shares.
type Pool struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Definition is what follows the kind in a job file.
	Definition string `json:"definition"`
	Size       uint64 `json:"size"`
	Held       uint64 `json:"held"`
	Free       uint64 `json:"free"`
}

// NewPool converts a pool.
func NewPool(p *messages.PoolInfo) Pool {
	// A pool that has shrunk may have more held than it has.
	pool := Pool{Name: p.Name, Size: p.Size, Held: p.Held, Free: p.Size - min(p.Held, p.Size)}
	switch kind := p.Pool.GetKind().(type) {
	case *messages.Pool_Count:
		pool.Kind, pool.Definition = "count", fmt.Sprint(kind.Count)
	case *messages.Pool_Cidr:
		pool.Kind, pool.Definition = "cidr", kind.Cidr
	case *messages.Pool_Ports:
		pool.Kind, pool.Definition = "ports", fmt.Sprintf("%d-%d", kind.Ports.GetFirst(), kind.Ports.GetLast())
	case *messages.Pool_Values:
		pool.Kind, pool.Definition = "values", strings.Join(kind.Values.GetValues(), ",")
	}
	return pool
}

// PoolColumns is the table of pools.
var PoolColumns = []Column[Pool]{
	{"NAME", func(p Pool) console.Span { return plain(p.Name) }},
	{"KIND", func(p Pool) console.Span { return plain(p.Kind) }},
	{"SIZE", func(p Pool) console.Span { return number(p.Size) }},
	{"HELD", func(p Pool) console.Span { return number(p.Held) }},
	{"FREE", func(p Pool) console.Span { return number(p.Free) }},
	{"DEFINITION", func(p Pool) console.Span { return plain(console.Clip(p.Definition, itemColumns)) }},
}

// Queues describes the leader's work.
type Queues struct {
	BallotsWaiting      uint64  `json:"ballots_waiting"`
	ServicesQueued      uint64  `json:"services_queued"`
	ServicesPlanning    uint64  `json:"services_planning"`
	ServicesParked      uint64  `json:"services_parked"`
	PlansQueued         uint64  `json:"plans_queued"`
	PlansInFlight       uint64  `json:"plans_in_flight"`
	PlansJudged         uint64  `json:"plans_judged"`
	PlansPipelined      uint64  `json:"plans_pipelined"`
	PlacementsCommitted uint64  `json:"placements_committed"`
	PlacementsRefused   uint64  `json:"placements_refused"`
	PlanWaitSeconds     float64 `json:"plan_wait_seconds"`
}

// NewQueues converts the statistics.
func NewQueues(q *messages.Queues) Queues {
	return Queues{
		BallotsWaiting: q.GetBallotsWaiting(), ServicesQueued: q.GetServicesQueued(),
		ServicesPlanning: q.GetServicesPlanning(), ServicesParked: q.GetServicesParked(),
		PlansQueued: q.GetPlansQueued(), PlansInFlight: q.GetPlansInFlight(),
		PlansJudged: q.GetPlansJudged(), PlansPipelined: q.GetPlansPipelined(),
		PlacementsCommitted: q.GetPlacementsCommitted(), PlacementsRefused: q.GetPlacementsRefused(),
		PlanWaitSeconds: q.GetPlanWait().AsDuration().Seconds(),
	}
}

// Describe prints the statistics.
func (q Queues) Describe(out *console.Stream) {
	wait := time.Duration(q.PlanWaitSeconds * float64(time.Second) / float64(max(q.PlansJudged, 1)))
	out.Table(nil, [][]console.Span{
		{console.Bold.Text("Ballots"), console.Plain.Textf("%d waiting", q.BallotsWaiting)},
		{console.Bold.Text("Services"), console.Plain.Textf("%d queued, %d planning, %d parked",
			q.ServicesQueued, q.ServicesPlanning, q.ServicesParked)},
		{console.Bold.Text("Plans"), console.Plain.Textf(
			"%d queued, %d in flight, %d judged, %d pipelined, mean wait %s",
			q.PlansQueued, q.PlansInFlight, q.PlansJudged, q.PlansPipelined, units.Duration(wait))},
		{console.Bold.Text("Placements"), console.Plain.Textf("%d committed, %d refused",
			q.PlacementsCommitted, q.PlacementsRefused)},
	})
}

// Secret is a secret, without its value.
type Secret struct {
	Namespace  string     `json:"namespace"`
	Name       string     `json:"name"`
	Version    uint64     `json:"version"`
	UpdatedAt  *time.Time `json:"updated_at"`
	UsedBy     []string   `json:"used_by"`
	Unreadable bool       `json:"unreadable"`
}

// NewSecret converts a secret.
func NewSecret(s *messages.SecretInfo) Secret {
	return Secret{
		Namespace: s.Namespace, Name: s.Name, Version: s.Version, UpdatedAt: optionalTime(s.UpdatedAt),
		UsedBy: append([]string{}, s.UsedBy...), Unreadable: s.Unreadable,
	}
}

// SecretColumns is the table of secrets.
var SecretColumns = []Column[Secret]{
	{"NAMESPACE", func(s Secret) console.Span { return plain(s.Namespace) }},
	{"NAME", func(s Secret) console.Span { return plain(s.Name) }},
	{"VERSION", func(s Secret) console.Span {
		if s.Unreadable {
			return console.Red.Text("unreadable")
		}
		return number(s.Version)
	}},
	{"UPDATED", func(s Secret) console.Span { return plain(localTime(s.UpdatedAt)) }},
	{"USED BY", func(s Secret) console.Span { return plain(strings.Join(s.UsedBy, ", ")) }},
}

// Volume is one slot's named volume.
type Volume struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Slot is a number, an item, or for a global service the ID of a node.
	Slot      string   `json:"slot"`
	Node      string   `json:"node"`
	NodeState string   `json:"node_state"`
	Services  []string `json:"services"`
	// Driver is docker for a volume of the container engine, and process for one in the agent's data directory.
	Driver     string    `json:"driver"`
	External   bool      `json:"external"`
	EngineName string    `json:"engine_name"`
	CreatedAt  time.Time `json:"created_at"`
}

// NewVolume converts a volume.
func NewVolume(info *messages.VolumeInfo) Volume {
	v := info.GetVolume()
	state := "removed"
	if info.NodeState != messages.NodeState_NODE_STATE_UNSPECIFIED {
		state = enumWord(info.NodeState, "NODE_STATE_")
	}
	return Volume{
		Namespace: v.GetNamespace(), Name: v.GetName(), Slot: v.GetOwner(), Node: v.GetNodeName(), NodeState: state,
		Services: append([]string{}, info.Services...), EngineName: v.GetEngineName(),
		CreatedAt: time.Unix(0, v.GetCreatedAt()).UTC(),
		Driver:    cmp.Or(v.GetDriver(), messages.DockerDriver), External: v.GetExternal(),
	}
}

// VolumeColumns is the table of volumes.
var VolumeColumns = []Column[Volume]{
	{"NAMESPACE", func(v Volume) console.Span { return plain(v.Namespace) }},
	{"NAME", func(v Volume) console.Span { return plain(v.Name) }},
	{"SLOT", func(v Volume) console.Span { return plain(console.Clip(v.Slot, itemColumns)) }},
	{"NODE", func(v Volume) console.Span { return plain(v.Node) }},
	{"NODE STATE", func(v Volume) console.Span { return styledState(v.NodeState) }},
	{"MOUNTED BY", func(v Volume) console.Span { return plain(strings.Join(v.Services, ",")) }},
	{"NAME ON THE NODE", func(v Volume) console.Span { return plain(v.EngineName) }},
}
