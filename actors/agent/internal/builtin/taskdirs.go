package builtin

import "github.com/troupe/troupe/actors/agent/internal/layout"

// TaskDirUser is a driver whose tasks use whatever is in their directories when they start.
type TaskDirUser interface {
	// TaskDirs returns where those are, and the user of the node that a task runs as if its spec names none.
	TaskDirs() (dir layout.Dir, defaultUser string)
}
