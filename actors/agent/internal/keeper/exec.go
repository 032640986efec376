package keeper

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
)

// frozenAfter is how late a timer must fire to show that the keeper was frozen. The command may have been too.
const frozenAfter = time.Second

// serveExec runs a command for as long as the connection that asks for it lasts.
func (k *keeper) serveExec(conn *wire.Conn) {
	defer conn.Close()
	_ = conn.Send(k.runExec(conn)) // the driver may have gone
}

func (k *keeper) runExec(conn *wire.Conn) *wire.Exit {
	files, err := conn.ReceiveStdio()
	if err != nil {
		return unavailable(err)
	}
	request := &wire.Exec{}
	if err := conn.Receive(request); err != nil {
		files.Close()
		return unavailable(fmt.Errorf("cannot read the command: %w", err))
	}
	f, err := k.startExec(request, files)
	files.Close()
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return unavailable(err)
	} else if err != nil {
		return &wire.Exit{Problem: wire.Text(err.Error(), maxReason)}
	}
	go func() {
		_ = conn.Receive(&wire.Exec{}) // nothing more comes
		k.locked(func() { k.abandon(f, request) })
	}()
	if request.TimeoutNanos > 0 {
		if exit := k.enforceTimeout(f, time.Duration(request.TimeoutNanos)); exit != nil {
			return exit
		}
	}
	<-f.done
	code, _ := describeExit(f.exit)
	return &wire.Exit{Code: code}
}

// abandon ends a command that nobody waits for any more. A check gets no grace, since the next is about to start.
func (k *keeper) abandon(f *family, request *wire.Exec) {
	switch {
	case f.exited():
	case request.TimeoutNanos > 0:
		k.kill(f)
	default:
		policy := f.task.stopPolicy()
		k.stopFamily(f, policy.signal, time.Now().Add(policy.grace))
	}
}

func unavailable(err error) *wire.Exit {
	return &wire.Exit{Problem: wire.Text(err.Error(), maxReason), Unavailable: true}
}

func (k *keeper) startExec(request *wire.Exec, files wire.Stdio) (*family, error) {
	var t *task
	k.locked(func() {
		if held := k.held[layout.KeyOf(request.Task)]; held != nil && held.inherited == nil {
			t = held
		}
	})
	if t == nil {
		return nil, errNotRunning
	}
	return k.startFamily(t, request.Command, files, role{isExec: true, terminal: request.Terminal})
}

// enforceTimeout returns nil once a command has exited by itself. Otherwise it kills the command, and says why.
func (k *keeper) enforceTimeout(f *family, timeout time.Duration) (verdict *wire.Exit) {
	deadline := time.Now().Add(timeout)
	select {
	case <-f.done:
		return nil
	case <-time.After(timeout):
	}
	k.locked(func() {
		k.reap()
		switch {
		case f.exited():
			return
		case time.Since(deadline) > frozenAfter:
			verdict = unavailable(errors.New("the keeper was held up while the command ran"))
		default:
			verdict = &wire.Exit{TimedOut: true}
		}
		k.kill(f)
	})
	return verdict
}
