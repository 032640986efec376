// Package process is the driver that runs tasks as processes of the node.
//
// Their parent is the keeper: one small process for each directory, in a session of its own, which
// the driver starts when it finds none. Tasks, their output and their exit codes therefore outlive
// the agent. A program that uses the driver must be able to act as the keeper, by calling [Keep].
//
// Each task has a directory of its own. Its main process, and each hook, sidecar and exec, leads a process
// group. When one of them exits or is stopped, all that it has started gets the task's signal and grace. On
// Linux that includes descendants that left the group, which are known by a resource limit that they inherit.
//
// If the keeper is killed, the next one kills the tasks that were running and runs their post_stop hooks,
// and only then reports them as lost. Tasks that had ended are still reported with their own results.
//
// A job's output is kept whole until it expires, and its tasks wait as on a pipe while the node has no room for it.
// A service's log is bounded, and a reader that falls behind misses output and is told so.
//
// The keeper enforces the lease, so it holds when the agent is dead or frozen. A new keeper has none.
// On Linux, the kernel kills the process groups of leased tasks when the keeper dies. Descendants that
// left those groups live until there is another keeper, as whole tasks do on macOS. A keeper that is
// frozen enforces nothing until it resumes.
package process
