package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
)

// errInterrupt is the cause of a context that Ctrl-C ended.
var errInterrupt = errors.New("interrupted")

// catchSignals keeps SIGINT, SIGTERM, SIGHUP and SIGPIPE from killing the program, until release is
// called. The graceful context ends at the first request to end, and the forced one at a later SIGINT or SIGTERM.
func catchSignals(parent context.Context) (graceful, forced context.Context, release func()) {
	requests := make(chan os.Signal, 4)
	signal.Notify(requests, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(requests, syscall.SIGHUP)
	}
	// Writes to a closed pipe now fail instead. Ignoring the signal would be inherited by tasks.
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE)

	forced, endForced := context.WithCancel(parent)
	graceful, endGraceful := context.WithCancelCause(forced)
	go func() {
		for request := range requests {
			switch {
			case graceful.Err() == nil && request == syscall.SIGINT:
				endGraceful(errInterrupt)
			case graceful.Err() == nil:
				endGraceful(errors.New(request.String()))
			case request != syscall.SIGHUP:
				// A terminal that closes can send SIGHUP twice.
				endForced()
			}
		}
	}()
	return graceful, forced, func() {
		signal.Stop(requests)
		signal.Stop(pipes)
		close(requests)
		endForced()
	}
}
