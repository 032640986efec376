// Package systemd is how a daemon and the shipped units work together at a machine's shutdown.
package systemd

import "os"

// StartedForShutdown reports whether troupe-tasks@.service has started the daemon of a role only to stop its tasks.
func StartedForShutdown(role string) bool {
	_, err := os.Stat("/run/troupe-tasks-" + role + "/shutdown")
	return err == nil
}
