// Package keeper is the process that is the parent of a node's tasks, so that the tasks, their output and their exit
// codes outlive the agent. There is one keeper for each driver's directory. A driver starts it and talks to it through
// package client, and package wire has the protocol.
//
// # What it owns
//
// The keeper holds a task from the request to run it until the request to forget it. For each task it owns:
//
//   - a sandbox, which is what the task's processes share: directory, environment, user, cgroup and log;
//   - a process tree for the main process, and one for each hook, sidecar and exec;
//   - the latest status, which it also appends to a state file for the next keeper.
//
// It also enforces the node's lease, so that the lease holds when the agent is dead or frozen. It makes no decisions:
// it never restarts a task, and knows nothing of services or servers.
//
// # Invariants
//
//   - A task starts at most once. Each keeper has a random instance name, and starts only launches that carry it.
//     A task that was given to another instance may have run, so it is reported as lost.
//   - A task's end is reported only after all its processes are gone and its output is stored. A process that cannot be
//     killed delays the report by lingerLimit at most.
//   - A status is in the state file before the client hears of it, so the next keeper does not contradict it. The file
//     is never synced, and the first invariant does not depend on it.
//   - Each process gets the stop signal once, and is killed when the grace is over.
//   - A signal goes only to a PID that is known to be a task's. Children are reaped under the keeper's lock, so their
//     PIDs cannot be reused while it is held. Other processes are identified by PID and start time together.
//   - There is one client at a time. A new one replaces the old one, whose later requests are ignored.
//   - No secret is written to the state file, or quoted in a reason.
//
// A keeper keeps running through upgrades of the agent, and a newer keeper reads its state file. So the protocol and
// the file format can only be added to.
//
// # Concurrency
//
// The keeper is not an actor. One mutex guards the keeper and all its tasks, and is not held while forking, storing
// output or removing a task's files. A method of keeper needs the caller to hold it, unless the method takes the lock
// itself or says otherwise. Forks happen on a few dedicated threads. The main goroutine handles signals and reaps
// children, and each client connection and each pipe of output has a goroutine.
//
// # Where to begin
//
// These files follow a task through its life:
//
//	requests.go   reads the client's requests; updates.go sends the answers
//	start.go      queues the task, and forks its main process
//	young.go      leaves a job's task alone for its first milliseconds, in which it may end
//	sandbox.go    prepares what it runs in, with directory.go, volumes.go, limits.go and output.go
//	proctree.go   starts, signals and kills a process with all its descendants
//	reap.go       collects exits, and finds the trees and tasks that have no process left
//	leftovers.go  waits for the processes that a job's command has left, which may be writing its results
//	task.go       stops a task, and reports its result
//
// A task that has hooks or sidecars is run by a goroutine of its own, in lifecycle.go. Other tasks have none, which
// keeps short tasks fast and sleeping ones small.
//
// The remaining files each deal with one concern:
//
//	exec.go       runs commands and health checks inside a task
//	seats.go      starts a job's next task as another ends
//	spares.go     hands a task's empty directory on to the next task of its job
//	flood.go      reads less often from a task that writes fast
//	attach.go     gives a task a client's input or terminal
//	orphans.go    works out which task a process belongs to once its parent has exited
//	lease.go      stops leased tasks when the node's lease expires
//	shutdown.go   tells a task's own exit from one that a shutdown of the machine caused
//	recovery.go   takes over from a keeper that was killed, using state.go, poststop.go and keeperlist.go
package keeper
