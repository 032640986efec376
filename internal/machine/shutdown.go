package machine

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"time"
)

// ShuttingDown reports whether systemd is stopping the machine. It runs a program, which takes some milliseconds.
func ShuttingDown(ctx context.Context) bool {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// Its exit status is not zero for any state but "running".
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output()
	return strings.TrimSpace(string(state)) == "stopping"
}
