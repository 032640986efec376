package process

import "github.com/troupe/troupe/actors/agent/internal/layout"

// TaskDirs is for the agent, which puts the inputs of tasks in their directories.
func (d *Driver) TaskDirs() (dir layout.Dir, defaultUser string) {
	return layout.Dir(d.config.Dir), d.config.User
}
