// Package docker is the driver that runs tasks as containers, on a Docker or Podman engine of the same machine.
//
// The engine keeps containers running while the agent is down. The driver records a task on disk before it asks the
// engine to start it, and never asks twice, so a task starts at most once whatever fails. It copies each container's
// output into logs of its own, and removes the container when it has ended.
//
// No method waits for the engine except Probe, Exec and Shutdown, so an engine that is absent holds up nothing else.
// The driver touches only containers and networks that carry its own label, so any number of agents can share an
// engine. It deletes no volume that may hold data, except those that it made as scratch.
//
// Each task has a goroutine, which begins in task.go and passes through start.go, watch.go and outcome.go. While no
// agent runs, the monitor process of monitor.go carries on with the last two.
//
// The driver is not a [driver.Leaser]: once the agent is dead, nothing would stop a container in time.
package docker
