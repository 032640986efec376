package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/troupe/troupe/messages"
)

// SimNodes is a running process of simulated nodes. See bench/simnodes.
type SimNodes struct {
	*Process
	commands io.Writer
	answers  *json.Decoder
}

// Counts is what the simulated nodes have observed.
type Counts struct{ Connected, Running, Started, Links, Overcommitted int }

// StartSimNodes joins a number of equal nodes to a cluster, and returns once they are all connected.
func (l *Lab) StartSimNodes(
	ctx context.Context, server *Server, nodes int, each *messages.Resources,
) (*SimNodes, error) {
	token, err := server.JoinToken(ctx, messages.Role_ROLE_AGENT)
	dir := filepath.Join(l.Dir, server.Name+"-simnodes")
	if err = errors.Join(err, os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, l.SimNodes, "-nodes", strconv.Itoa(nodes), "-dir", dir,
		"-cpu-millis", strconv.FormatInt(each.CpuMillis, 10), "-memory", strconv.FormatInt(each.MemoryBytes, 10))
	command.Env = append(os.Environ(), "TROUPE_JOIN="+token)
	commands, inErr := command.StdinPipe()
	answers, outErr := command.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	simNodes := &SimNodes{commands: commands, answers: json.NewDecoder(answers)}
	if simNodes.Process, err = l.Start(filepath.Base(dir), command); err != nil {
		return nil, err
	}
	return simNodes, simNodes.Until(ctx, "the nodes to connect", func(counts Counts) bool {
		return counts.Connected == nodes
	})
}

// Tell sends a command and returns the counts. It fails if a node was ever given more than it can hold.
func (c *SimNodes) Tell(command string) (counts Counts, err error) {
	if _, err = fmt.Fprintln(c.commands, command); err == nil {
		err = c.answers.Decode(&counts)
	}
	if err != nil {
		c.Kill()
		return counts, errors.Join(err, c.Alive())
	}
	if counts.Overcommitted > 0 {
		err = fmt.Errorf("%d tasks were started on nodes without room for them", counts.Overcommitted)
	}
	return counts, err
}

// Until waits for the counts to meet a condition.
func (c *SimNodes) Until(ctx context.Context, what string, met func(Counts) bool) error {
	return Until(ctx, 5*time.Millisecond, what, func() (bool, error) {
		counts, err := c.Tell("count")
		return met(counts), err
	})
}
