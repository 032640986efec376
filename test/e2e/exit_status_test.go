package e2e

import (
	"syscall"
	"testing"
)

// The shipped units start a daemon again unless it exits 2.
func TestDaemonThatCrashesDoesNotExitAsForBadUsage(t *testing.T) {
	w := newWorld(t)
	server := w.start("server", "--data-dir", "data", "--listen", "127.0.0.1:0").says("ready")
	// Go's runtime takes this for a fatal error, and ends the program as it does after a panic.
	server.signal(syscall.SIGSEGV).wait().says("segmentation violation")
	if status := server.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGABRT {
		t.Errorf("the server ended with %s, want SIGABRT", server.cmd.ProcessState)
	}
}

func TestAddressThatTheMachineLacksIsNoBadUsage(t *testing.T) {
	w := newWorld(t)
	// It is reserved for documentation.
	const absent = "203.0.113.77:4848"
	w.run(1, "server", "--data-dir", "data", "--listen", absent).says("lacks the address", "--listen")
	w.run(1, "server", "--data-dir", "data", "--listen", "127.0.0.1:0", "--health-listen", absent).says(absent)
	w.run(2, "server", "--data-dir", "data", "--listen", "4848").says("HOST:PORT")
}
