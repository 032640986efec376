//go:build linux

package byname

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/troupe/troupe/bench/internal/actornode"
	"github.com/troupe/troupe/bench/internal/lab"
)

// node is a running process of package actornode.
type node struct {
	*lab.Process
	config actornode.Config
	client *rpc.Client
}

// startNode returns once the process is in its cluster. It is killed when the context ends, which fails any command.
func startNode(ctx context.Context, l *lab.Lab, config actornode.Config) (*node, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, program, actornode.Argument)
	commands, inErr := command.StdinPipe()
	answers, outErr := command.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	config.Dir = filepath.Join(l.Dir, config.Name)
	n := &node{config: config}
	n.Process, err = l.Start(config.Name, command)
	if err != nil {
		return nil, err
	}
	n.client = rpc.NewClient(actornode.Pipes{Reader: answers, WriteCloser: commands})
	return n, n.do("Start", config, &actornode.None{})
}

// join starts another process of this one's cluster.
func (n *node) join(ctx context.Context, l *lab.Lab, config actornode.Config) (*node, error) {
	if err := n.do("Invitation", config.AgentOnly, &config.Join); err != nil {
		return nil, err
	}
	return startNode(ctx, l, config)
}

// do gives a command. One that fails ends the process, so that the error has the end of its log.
func (n *node) do(command string, argument, result any) error {
	if err := n.client.Call("Node."+command, argument, result); err != nil {
		n.Kill()
		return errors.Join(fmt.Errorf("%s of the process %s: %w", command, n.config.Name, err), n.Alive())
	}
	return nil
}

func (n *node) run(load actornode.Load) (timing actornode.Timing, err error) {
	err = n.do("Run", load, &timing)
	return timing, err
}

func (n *node) census() (census actornode.Census, err error) {
	err = n.do("Census", actornode.None{}, &census)
	return census, err
}

// resident returns the bytes that the process has in memory, without the pages of files.
func (n *node) resident() (int64, error) {
	kib, err := lab.ProcField(n.Process.Process.Pid, "status", "RssAnon")
	return kib << 10, err
}
