// Package signals turns requests to end the program into contexts.
package signals

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
)

// ErrInterrupt is the cause of a context that Ctrl-C ended.
var ErrInterrupt = errors.New("interrupted")

// Catch keeps SIGINT, SIGTERM, SIGHUP and SIGPIPE from killing the program, until release is called.
// Finish ends at the first request to end. Hurry ends at a later SIGINT or SIGTERM.
func Catch(parent context.Context) (finish, hurry context.Context, release func()) {
	requests := make(chan os.Signal, 4)
	signal.Notify(requests, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(requests, syscall.SIGHUP)
	}
	// Writes to a closed pipe now fail instead. Ignoring the signal would be inherited by tasks.
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE)

	hurry, hurryUp := context.WithCancel(parent)
	finish, finishUp := context.WithCancelCause(hurry)
	go func() {
		for request := range requests {
			switch {
			case finish.Err() == nil && request == syscall.SIGINT:
				finishUp(ErrInterrupt)
			case finish.Err() == nil:
				finishUp(errors.New(request.String()))
			case request != syscall.SIGHUP:
				// A terminal that closes can send SIGHUP twice.
				hurryUp()
			}
		}
	}()
	return finish, hurry, func() {
		signal.Stop(requests)
		signal.Stop(pipes)
		close(requests)
		hurryUp()
	}
}
