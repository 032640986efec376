package keeper

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/process/internal/wire"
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
	a, err := k.startExec(request, files)
	files.Close()
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return unavailable(err)
	} else if err != nil {
		return &wire.Exit{Problem: wire.Text(err.Error(), maxReason)}
	}
	go func() {
		_ = conn.Receive(&wire.Exec{}) // nothing more comes
		k.locked(func() { a.signal(syscall.SIGKILL) })
	}()
	if request.TimeoutNanos > 0 {
		if exit := k.enforceTimeout(a, time.Duration(request.TimeoutNanos)); exit != nil {
			return exit
		}
	}
	<-a.done
	code, _ := describeExit(a.exit)
	return &wire.Exit{Code: code}
}

func unavailable(err error) *wire.Exit {
	return &wire.Exit{Problem: wire.Text(err.Error(), maxReason), Unavailable: true}
}

func (k *keeper) startExec(request *wire.Exec, files wire.Stdio) (*aide, error) {
	var t *task
	k.locked(func() { t = k.held[layout.KeyOf(request.Task)] })
	if t == nil {
		return nil, errNotRunning
	}
	return k.startAide(t, request.Command, files, request.Terminal)
}

// enforceTimeout returns nil once a command has exited by itself. Otherwise it kills the command, and says why.
func (k *keeper) enforceTimeout(a *aide, timeout time.Duration) (verdict *wire.Exit) {
	deadline := time.Now().Add(timeout)
	select {
	case <-a.done:
		return nil
	case <-time.After(timeout):
	}
	k.locked(func() {
		k.reap()
		switch {
		case a.exited():
			return
		case time.Since(deadline) > frozenAfter:
			verdict = unavailable(errors.New("the keeper was held up while the command ran"))
		default:
			verdict = &wire.Exit{TimedOut: true}
		}
		a.signal(syscall.SIGKILL)
	})
	return verdict
}
