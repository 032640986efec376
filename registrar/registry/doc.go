// Package registry is all durable state of a cluster at a version, and the operations that change it. An agent's
// journal is a registry too, which uses other tables.
//
// # Reading and writing
//
// Readers hold a Snapshot, which never changes, and get the latest from a Handle. A ServiceView is one service in a
// snapshot, with its spec and its counts, and answers most questions about that service.
//
// The registrar holds the one Writer. It applies operations one after another, and ends each batch with its effects
// (the objects that were put and deleted, which are what is stored) and the next snapshot. The package has no
// clock, randomness or I/O, so `troupe plan` can run the same operations on a private copy.
//
// Only objects are stored, in the tables of tables.go. The indexes of indexes.go are derived from them, in whatever
// order they come, so replaying the log or a checkpoint gives the same snapshot. A section is a nested registry with
// the same tables, such as a voter's own.
//
// # Invariants
//
// The sender of an operation may have restarted, or worked from an old snapshot. So every operation checks what it
// relies on, and refuses or skips what no longer holds. One that refuses leaves nothing but, at most, a receipt.
//
//   - A stored object is never changed in memory. A change puts a copy in its place.
//   - A task never moves, and its state only rises. The one exception is in reinstate.go.
//   - A slot has one task that has not ended, or two while a successor takes over from its predecessor.
//   - A task is placed only where it fits. It holds its resources and grants from then until it has ended.
//   - A value of a pool has one holder, a published port one service, and a volume one node.
//   - A task's end and what it means for its slot are one change, so a finished slot never looks free.
//   - A revision is kept for as long as a task that has not ended refers to it.
//   - IDs only rise, even through a restore, and a user's write with a request ID is applied at most once.
//
// # Where to begin
//
// Writer.dispatch in writer.go lists the operations. Follow one task through them:
//
//	apply.go      stores its service and a revision; act.go has the other verbs
//	reconcile.go  creates it for an open slot
//	place.go      gives it a node, after the checks of place_check.go
//	report.go     raises its state, and records its end in its slot (slots.go)
//
// Updates are in rollout.go, successor.go and earlier.go, and overlap.go says which tasks must not run together.
//
// The tables themselves are registrar/internal/table, and whether a task fits a node is internal/fit. What should
// happen next is decided in scheduler, and scheduler/explain words why something waits. Programs that embed Troupe
// use the supervisor and api packages, and not this one.
package registry
