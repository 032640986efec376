// Package systemd is how a daemon and the shipped units work together at a machine's shutdown.
package systemd

import (
	"fmt"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// StartedForShutdown reports whether troupe-tasks@.service has started the daemon of a role only to stop its tasks.
func StartedForShutdown(role string) bool {
	_, err := os.Stat("/run/troupe-tasks-" + role + "/shutdown")
	return err == nil
}

// ExtendTimeout asks systemd to wait this long before it kills a daemon that it has told to stop.
// It does nothing unless the unit has NotifyAccess=.
func ExtendTimeout(more time.Duration) error {
	_, err := daemon.SdNotify(false, fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", more.Microseconds()))
	return err
}
