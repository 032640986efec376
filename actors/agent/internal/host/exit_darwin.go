package host

import (
	"context"
	"time"
)

// WhenExited returns a channel that is never closed: only Linux tells of the exit of a process that is no child.
func WhenExited(context.Context, int) <-chan struct{} { return nil }

// AwaitExit reports false at once.
func AwaitExit(int, time.Duration) bool { return false }
