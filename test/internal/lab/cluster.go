//go:build system

package lab

import (
	"fmt"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/test/internal/program"
)

// Port is where every server listens.
const Port = "4848"

// Server is a row of `troupe servers`.
type Server struct {
	Name          string
	Leader, Voter bool
}

// Node is a row of `troupe nodes`.
type Node struct{ Name, State string }

// Task is a row of `troupe tasks`.
type Task struct {
	ID, Node, State, Reason string
	Slot, Attempt, Restarts int
	ExitCode                *int `json:"exit_code"`
	Ports                   map[string]int
}

// Status is what `troupe status NAME` prints.
type Status struct {
	State, Reason                                string
	Desired, Running, Waiting, Succeeded, Failed int
}

type adminConfig struct {
	Servers []string
	Token   string
}

// Servers founds a cluster, with each server on the machine of its name, and returns once all vote.
// From then on commands find it through TROUPE_TOKEN.
func (l *Lab) Servers(names ...string) []*Machine {
	return l.Found(names, func(m *Machine, flags ...string) { m.Launch("server", flags...) })
}

// Found is Servers for any program that runs a server. Launch gets its flags: --listen, ServerFlags and perhaps --join.
func (l *Lab) Found(names []string, launch func(m *Machine, flags ...string)) []*Machine {
	var machines []*Machine
	var join []string
	for i, name := range names {
		m := l.Machine(name)
		machines = append(machines, m)
		launch(m, slices.Concat([]string{"--listen", m.Address + ":" + Port}, l.ServerFlags, join)...)
		l.Await(name+" to serve", func() bool {
			if !m.Daemon.Running() {
				l.T.Fatalf("%s has exited", name)
			}
			return m.admin().Token != ""
		})
		if i == 0 && len(names) > 1 {
			join = []string{"--join", l.token("server", m)}
		}
	}
	first := machines[0]
	l.Await("every server to be known", func() bool { return len(first.admin().Servers) == len(names) })
	l.Env = append(l.Env, "TROUPE_TOKEN="+l.token("admin", first))
	AwaitLook(l, "every server to vote", func(servers []Server) bool {
		return len(servers) == len(names) && !slices.ContainsFunc(servers, func(s Server) bool { return !s.Voter })
	}, "servers")
	return machines
}

func (m *Machine) admin() adminConfig {
	var config adminConfig
	m.lab.Must(yaml.Unmarshal([]byte(strings.Join(m.lab.Lines(m.Name+"/admin.yaml"), "\n")), &config))
	return config
}

func (l *Lab) token(role string, server *Machine) string {
	return strings.TrimSpace(l.Run(0, "token", "create", "--role", role, "--config",
		server.Name+"/admin.yaml").Stdout.String())
}

// Agent joins an agent with four CPUs and 1 GiB, on the machine of its name, and returns once its node is ready.
func (l *Lab) Agent(name string, flags ...string) *Machine {
	m := l.Machine(name)
	token := strings.TrimSpace(l.Run(0, "token", "create", "--role", "agent").Stdout.String())
	m.Launch("agent", append([]string{"--join", token, "--cpu", "4", "--memory", "1GiB"}, flags...)...)
	l.AwaitNodes("ready", name)
	return m
}

// AwaitNodes waits until these nodes are in a state.
func (l *Lab) AwaitNodes(state string, names ...string) {
	AwaitLook(l, fmt.Sprint(names, " to be ", state), func(nodes []Node) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(nodes, Node{name, state}) })
	}, "nodes")
}

// Leader waits until a server leads, and returns its machine.
func (l *Lab) Leader() *Machine {
	leads := func(s Server) bool { return s.Leader }
	servers := AwaitLook(l, "a leader", func(servers []Server) bool {
		return slices.ContainsFunc(servers, leads)
	}, "servers")
	return l.Machine(servers[slices.IndexFunc(servers, leads)].Name)
}

// Token returns the administrator's token of a server.
func (m *Machine) Token() string { return m.admin().Token }

// Client returns a client of these servers alone, which lasts as long as the test.
func (l *Lab) Client(servers ...*Machine) *api.Client {
	config := api.ClientConfig{Token: servers[0].Token(), Patience: program.Deadline, LeaderPatience: program.Deadline}
	for _, m := range servers {
		config.Servers = append(config.Servers, m.Address+":"+Port)
	}
	client, err := api.NewClient(config)
	l.Must(err)
	l.T.Cleanup(client.Close)
	return client
}
