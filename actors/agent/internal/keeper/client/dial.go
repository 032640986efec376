package client

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/backoff"
)

// dialTimeout outlasts a keeper that is stopping its tasks, and a new one that is killing what the last one left.
const dialTimeout = 30 * time.Second

var (
	busyBackoff = backoff.Policy{First: time.Millisecond, Cap: 250 * time.Millisecond}
	errBusy     = errors.New("another keeper holds the directory, and does not answer")
)

// dial connects to the keeper of the directory, and starts one if there is none.
func (c Config) dial() (*session, error) {
	deadline := time.Now().Add(dialTimeout)
	for failures := 0; ; failures++ {
		s, err := c.dialOnce(deadline)
		if err == nil {
			return s, nil
		}
		if !errors.Is(err, errBusy) || time.Now().After(deadline) {
			return nil, fmt.Errorf("cannot reach the keeper of %s: %w", c.Dir, err)
		}
		time.Sleep(busyBackoff.Exact(failures))
	}
}

func (c Config) dialOnce(deadline time.Time) (*session, error) {
	hello := &wire.Hello{
		Version: wire.Version, Ephemeral: []byte(c.Ephemeral), Volumes: []byte(c.Volumes),
		OutputBudget: c.Output.Bytes, BudgetSharedWith: wire.Bytes(c.Output.SharedWith),
	}
	conn, err := wire.Dial(c.Dir.Socket())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return c.startKeeper(hello, deadline)
	} else if err != nil {
		return nil, err
	}
	_ = conn.Send(hello) // if it fails, so does the welcome
	welcome := &wire.Welcome{}
	if err := conn.ReceiveGreeting(welcome, deadline); err != nil {
		conn.Close()
		return nil, errBusy // it was exiting
	}
	return newSession(conn, welcome, nil)
}

// startKeeper runs a keeper that is connected from its start, with the hello already waiting. So there is nothing to
// poll, and no moment at which it could miss the death of this process.
func (c Config) startKeeper(hello *wire.Hello, deadline time.Time) (*session, error) {
	log, err := os.OpenFile(c.Dir.KeeperLog(), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	logStart, _ := log.Seek(0, io.SeekEnd)
	if logStart > layout.MaxKeeperLog {
		_ = log.Truncate(0) // the keeper tries again
		logStart, _ = log.Seek(0, io.SeekEnd)
	}
	conn, keeperEnd, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	program := c.KeeperCommand[0]
	cmd := exec.Command(program, slices.Concat(c.KeeperCommand[1:], []string{string(c.Dir)})...)
	cmd.Path = host.ExecutablePath(cmd.Path)
	cmd.Dir = "/"
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{keeperEnd}
	cmd.Env = append(os.Environ(), wire.ListVariable+"="+c.KeeperList)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err = conn.Send(hello); err == nil {
		err = cmd.Start()
	}
	keeperEnd.Close()
	if err != nil {
		conn.Close()
		return nil, err
	}
	reaped := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the result is in cmd.ProcessState
		close(reaped)
	}()

	welcome := &wire.Welcome{}
	if err := conn.ReceiveGreeting(welcome, deadline); err == nil {
		return newSession(conn, welcome, reaped)
	}
	conn.Close()
	select {
	case <-reaped:
	case <-time.After(time.Second): // time enough to say why it has hung up
		_ = cmd.Process.Kill()
		<-reaped
	}
	return nil, fmt.Errorf("%s ended (%s) without serving as the keeper%s",
		program, cmd.ProcessState, logExcerpt(log, logStart))
}

// logExcerpt returns the start of what a keeper wrote to its log after an offset, to end a sentence with.
func logExcerpt(log *os.File, offset int64) string {
	text := make([]byte, 400)
	n, _ := log.ReadAt(text, offset)
	text = bytes.TrimSpace(text[:n])
	if len(text) == 0 {
		return ""
	}
	return ": " + wire.Text(string(text), wire.MaxText)
}
