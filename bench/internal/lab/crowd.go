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

// Crowd is a process of simulated nodes, which bench/crowd describes.
type Crowd struct {
	*Process
	commands io.Writer
	answers  *json.Decoder
}

// Counts is what the nodes of a crowd have seen.
type Counts struct{ Connected, Running, Started, Links, Overcommitted int }

// StartCrowd joins so many nodes of one size to a cluster, and returns once they are all connected.
func (l *Lab) StartCrowd(ctx context.Context, server *Server, nodes int, each *messages.Resources) (*Crowd, error) {
	token, err := server.JoinToken(ctx, messages.Role_ROLE_AGENT)
	dir := filepath.Join(l.Dir, server.Name+"-crowd")
	if err = errors.Join(err, os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, l.Crowd, "-nodes", strconv.Itoa(nodes), "-dir", dir,
		"-cpu-millis", strconv.FormatInt(each.CpuMillis, 10), "-memory", strconv.FormatInt(each.MemoryBytes, 10))
	command.Env = append(os.Environ(), "TROUPE_JOIN="+token)
	commands, inErr := command.StdinPipe()
	answers, outErr := command.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	crowd := &Crowd{commands: commands, answers: json.NewDecoder(answers)}
	if crowd.Process, err = l.Start(filepath.Base(dir), command); err != nil {
		return nil, err
	}
	return crowd, crowd.Until(ctx, "the nodes to connect", func(counts Counts) bool { return counts.Connected == nodes })
}

// Tell sends a command. It fails if a node was ever given more than it has.
func (c *Crowd) Tell(command string) (counts Counts, err error) {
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
func (c *Crowd) Until(ctx context.Context, what string, met func(Counts) bool) error {
	return Until(ctx, 5*time.Millisecond, what, func() (bool, error) {
		counts, err := c.Tell("count")
		return met(counts), err
	})
}
