// Package staging puts the inputs of tasks in their directories, and stores their outputs. It is the I/O behind
// [driver.Stager]. The agent's runner decides when to call it, and when to call again.
//
// A task's files go through these steps:
//
//	stage.go    unpacks the inputs into a new directory, notes what they look like, and renames it into place
//	cache.go    gives it the blobs, and fetches each once; pack.go has the cache's files
//	tidy.go     takes the inputs that are unchanged out again, once the task has ended; inputs.go tells which they are
//	handon.go   hands those on to the next task that has them, which gets them by a rename; spares.go keeps them
//	collect.go  stores what is left and matches the task's outputs; batch.go joins the small ones of many tasks
//
// # Invariants
//
//   - No two tasks have the same file at once, and none has a file of the cache. So a task may do what it likes with
//     its inputs.
//   - Nothing is synced. A blob is checked whenever it is read from the cache, and outputs that may not have survived
//     a restart of the machine are not collected.
//   - Tidy takes out nothing that Collect would store, and Collect reads only the directory. So an agent that is killed
//     at any point can repeat both, and gets the same tree.
//   - The agent may be root, and a task may have left anything. A directory with a mount point in it is not entered,
//     and no link is followed out of one.
//
// The directory "staging" of each driver holds what must be on the same file system as its tasks' directories:
//
//	staging/<service>-<slot>-<task>  the list of a task's inputs, until it is tidied
//	staging/tmp-<random>/            one agent's unfinished directories, and its spare files
package staging
