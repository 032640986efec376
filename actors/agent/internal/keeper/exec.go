package keeper

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
)

// frozenAfter is how late a timer must fire to show that the keeper was frozen. The command may have been frozen too.
const frozenAfter = time.Second

// runExec runs the command that a connection asks for. The command is ended if the connection is closed first.
func (k *keeper) runExec(conn *wire.Conn) *wire.Exit {
	stdio, err := conn.ReceiveStdio()
	if err != nil {
		return unavailable(err)
	}
	request := &wire.Exec{}
	if err := conn.Receive(request); err != nil {
		stdio.Close()
		return unavailable(fmt.Errorf("cannot read the command: %w", err))
	}
	if request.Command == nil {
		return k.serveAttached(conn, request, stdio)
	}
	tree, err := k.startExec(request, stdio)
	stdio.Close()
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return unavailable(err)
	} else if err != nil {
		return &wire.Exit{Problem: wire.Text(err.Error(), wire.MaxText)}
	}
	go func() {
		_ = conn.Receive(&wire.Exec{}) // nothing more is sent, so this waits until the connection is closed
		k.locked(func() { k.cancelExec(tree, request) })
	}()
	if request.TimeoutNanos > 0 {
		if exit := k.enforceTimeout(tree, time.Duration(request.TimeoutNanos)); exit != nil {
			return exit
		}
	}
	<-tree.leaderDone
	code, _ := describeExit(tree.exit)
	return &wire.Exit{Code: code}
}

// cancelExec ends a command that nobody waits for. A health check gets no grace, since the next is about to start.
func (k *keeper) cancelExec(tree *procTree, request *wire.Exec) {
	switch {
	case tree.exited():
	case request.TimeoutNanos > 0:
		k.killTree(tree)
	default:
		k.stopTreeByPolicy(tree)
	}
}

func unavailable(err error) *wire.Exit {
	return &wire.Exit{Problem: wire.Text(err.Error(), wire.MaxText), Unavailable: true}
}

func (k *keeper) startExec(request *wire.Exec, stdio host.Stdio) (*procTree, error) {
	k.mu.Lock()
	t := k.held[layout.KeyOf(request.Task)]
	missing := t == nil || t.recovered != nil
	k.mu.Unlock()
	if missing {
		return nil, errNotRunning
	}
	return k.startTree(t, request.Command, stdio, role{isExec: true, hasTerminal: request.Terminal})
}

// enforceTimeout returns nil once a command has exited by itself. Otherwise it kills the command, and says why.
func (k *keeper) enforceTimeout(tree *procTree, timeout time.Duration) *wire.Exit {
	deadline := time.Now().Add(timeout)
	select {
	case <-tree.leaderDone:
		return nil
	case <-time.After(timeout):
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.reap()
	if tree.exited() {
		return nil
	}
	frozen := time.Since(deadline) > frozenAfter
	k.killTree(tree)
	if frozen {
		return unavailable(errors.New("the keeper was held up while the command ran"))
	}
	return &wire.Exit{TimedOut: true}
}
