package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/troupe/troupe/api"
)

// cluster is a world with servers and agents. The name of each is also that of its data directory.
type cluster struct {
	*world
	// flags are given to every server.
	flags   []string
	daemons map[string]*process
}

type server struct {
	Name, Address string
	Leader, Voter bool
}

type node struct {
	ID, Name, State, Address string
	Labels                   map[string]string
	Tasks                    int
}

func newCluster(t *testing.T, flags ...string) *cluster {
	t.Parallel()
	return clusterFor(t, flags...)
}

// clusterFor starts the first server, s1, whose admin.yaml the commands use.
func clusterFor(t testing.TB, flags ...string) *cluster {
	c := emptyCluster(t, flags...)
	c.env = append(c.env, "TROUPE_CONFIG="+c.path("s1/admin.yaml"))
	c.launch(c.serverArgs("s1")...)
	c.awaitAdmin("s1", 1)
	return c
}

func emptyCluster(t testing.TB, flags ...string) *cluster {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{world: worldIn(t, dir), flags: flags, daemons: map[string]*process{}}
	t.Cleanup(c.close)
	return c
}

func (c *cluster) serverArgs(name string, more ...string) []string {
	args := []string{"server", "--data-dir", name, "--name", name, "--listen", "127.0.0.1:0"}
	if !slices.Contains(c.flags, "--etcd") {
		args = append(args, "--peer-listen", "127.0.0.1:0")
	}
	return slices.Concat(args, c.flags, more)
}

func agentArgs(name string, more ...string) []string {
	return append([]string{"agent", "--data-dir", name, "--name", name, "--cpu", "4", "--memory", "1GiB"}, more...)
}

// launch starts a daemon, whose third argument is its data directory.
func (c *cluster) launch(args ...string) *process {
	c.daemons[args[2]] = c.start(args...)
	return c.daemons[args[2]]
}

// restart starts daemons again with the arguments that they had before.
func (c *cluster) restart(names ...string) {
	for _, name := range names {
		c.launch(c.daemons[name].cmd.Args[1:]...)
	}
}

func (c *cluster) signal(signal syscall.Signal, names ...string) {
	for _, name := range names {
		c.daemons[name].signal(signal)
	}
}

func (c *cluster) kill(names ...string) {
	c.signal(syscall.SIGKILL, names...)
	for _, name := range names {
		c.daemons[name].wait()
	}
}

func (c *cluster) token(role string, more ...string) string {
	text := c.run(0, append([]string{"token", "create", "--role", role}, more...)...).stdout.String()
	if len(strings.Fields(text)) != 1 {
		c.t.Fatalf("token create printed more than a token: %q", text)
	}
	return strings.TrimSpace(text)
}

// addServers joins servers one after another, and returns when every live server's config names them.
func (c *cluster) addServers(names ...string) {
	token := c.token("server")
	for _, name := range names {
		c.launch(c.serverArgs(name, "--join", token)...)
		c.awaitAdmin(name, 0)
	}
	servers := look[[]server](c.world, "servers")
	for _, s := range servers {
		if c.daemons[s.Name].running() {
			c.awaitAdmin(s.Name, len(servers))
		}
	}
}

func (c *cluster) addAgents(names ...string) {
	token := c.token("agent")
	for _, name := range names {
		c.launch(agentArgs(name, "--join", token)...)
	}
	c.awaitNodes("ready", names...)
}

// adminOf is empty until the server has written its config.
func (c *cluster) adminOf(name string) adminConfig {
	var config adminConfig
	c.must(yaml.Unmarshal([]byte(strings.Join(c.lines(name+"/admin.yaml"), "\n")), &config))
	return config
}

// awaitAdmin waits for a server's config to name a number of servers, or any if that is zero.
func (c *cluster) awaitAdmin(name string, servers int) {
	c.await(fmt.Sprintf("the admin.yaml of %s, with %d servers", name, servers), func() bool {
		c.expectRunning(name)
		got := len(c.adminOf(name).Servers)
		return got > 0 && (got == servers || servers == 0)
	})
}

func (c *cluster) expectRunning(names ...string) {
	for _, name := range names {
		if !c.daemons[name].running() {
			c.t.Fatalf("%s has exited\n%s", name, c.transcript())
		}
	}
}

// via returns the flag for a client config that names only these servers, in this order.
func (c *cluster) via(servers ...server) string {
	config, file := adminConfig{Token: c.adminOf("s1").Token}, "via"
	for _, s := range servers {
		config.Servers, file = append(config.Servers, s.Address), file+"-"+s.Name
	}
	text, err := yaml.Marshal(config)
	c.must(err)
	c.write(file, string(text))
	return "--config=" + file
}

func (c *cluster) client() *api.Client {
	config := c.adminOf("s1")
	client, err := api.NewClient(api.ClientConfig{
		Servers: config.Servers, Token: config.Token, Patience: deadline, LeaderPatience: deadline,
	})
	c.must(err)
	return client
}

// awaitLook runs a command until it succeeds and its JSON is as wanted, which it returns.
func awaitLook[T any](c *cluster, what string, wanted func(T) bool, args ...string) T {
	var value T
	c.awaitCommand(what, func() bool {
		value = *new(T)
		p := c.start(append(args, "-o", "json")...).wait()
		return p.cmd.ProcessState.Success() && json.Unmarshal([]byte(p.stdout.String()), &value) == nil && wanted(value)
	})
	return value
}

// leader waits until there is one.
func (c *cluster) leader() (leader server, followers []server) {
	leads := func(s server) bool { return s.Leader }
	servers := awaitLook(c, "a leader", func(servers []server) bool {
		return slices.ContainsFunc(servers, leads)
	}, "servers")
	leader = servers[slices.IndexFunc(servers, leads)]
	return leader, slices.DeleteFunc(servers, leads)
}

// awaitServing waits until each server answers a read that needs a quorum.
func (c *cluster) awaitServing(servers ...server) {
	for _, s := range servers {
		awaitLook(c, s.Name+" to serve", func([]node) bool { return true }, "nodes", c.via(s))
	}
}

func (c *cluster) awaitNodes(state string, names ...string) {
	awaitLook(c, fmt.Sprint(names, " to be ", state), func(nodes []node) bool {
		return len(slices.DeleteFunc(nodes, func(n node) bool {
			return n.State != state || !slices.Contains(names, n.Name)
		})) == len(names)
	}, "nodes")
}

func (c *cluster) node(name string) node {
	nodes := look[[]node](c.world, "nodes")
	at := slices.IndexFunc(nodes, func(n node) bool { return n.Name == name })
	if at < 0 {
		c.t.Fatalf("there is no node %s among %v", name, nodes)
	}
	return nodes[at]
}

// applyFile applies a job file in which $WORLD is the scratch directory.
func (c *cluster) applyFile(text string, flags ...string) {
	c.write("applied.yaml", strings.ReplaceAll(text, "$WORLD", c.dir))
	c.run(0, append([]string{"apply", "applied.yaml"}, flags...)...)
}

// processStart is one start of a process, in a service that deploy has made.
type processStart struct {
	pid        int
	task, node string
}

// deploy starts a service whose every process notes its start, and waits for them.
func (c *cluster) deploy(name string, replicas int) []processStart {
	c.applyFile(fmt.Sprintf(`troupe: 1
services:
  %s:
    replicas: %d
    resources: {cpu: 0.1}
    command: echo "$$ $TROUPE_TASK $TROUPE_NODE" >>$WORLD/%[1]s.lives; echo "up on $TROUPE_NODE"; exec sleep 600
`, name, replicas), "--wait")
	return c.awaitStarts(name, replicas)
}

func (c *cluster) awaitStarts(name string, count int) []processStart {
	c.awaitLines(name+".lives", count)
	var lives []processStart
	for _, line := range c.lines(name + ".lives") {
		fields := strings.Fields(line)
		pid, err := strconv.Atoi(fields[0])
		c.must(err)
		lives = append(lives, processStart{pid, fields[1], fields[2]})
	}
	return lives
}

// expectUndisturbed checks that these are all the processes that a service has ever had, and that
// both they and their tasks still run.
func (c *cluster) expectUndisturbed(name string, want []processStart) {
	tasks := look[[]task](c.world, "tasks", name)
	got := c.awaitStarts(name, 0)
	if !slices.Equal(got, want) || len(tasks) != len(want) || slices.ContainsFunc(want, func(l processStart) bool {
		return !alive(l.pid)
	}) || slices.ContainsFunc(tasks, func(t task) bool { return t.State != "running" }) {
		c.t.Fatalf("%s was disturbed: it had %v, and now has %v with the tasks %+v\n%s", name, want, got, tasks,
			c.transcript())
	}
}

// close kills what was started. A keeper then kills its tasks and exits, once its directory is gone.
func (c *cluster) close() {
	for _, p := range c.started {
		if p.running() {
			p.signal(syscall.SIGKILL).wait()
		}
		if text := p.stderr.String(); strings.Contains(text, "DATA RACE") || strings.Contains(text, "panic:") {
			defer c.t.Fatalf("%s", p)
		}
	}
	paths, err := filepath.Glob(c.path("*/tasks/keeper.lock"))
	c.must(err)
	var locks []*os.File
	for _, path := range paths {
		lock, err := os.Open(path)
		c.must(err)
		defer lock.Close()
		locks = append(locks, lock)
		c.must(os.Rename(filepath.Dir(path), filepath.Dir(path)+".gone"))
	}
	for _, lock := range locks {
		c.await("the end of the keeper with "+lock.Name(), func() bool {
			return syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
		})
	}
}
