// Package ballot decides when a new task may be placed, which is once every voter has said yes.
//
// It sits between the reconciler, which creates tasks, and the broker, which finds them nodes. It owns the step from
// the state new to pending, and the grants that a task holds until its placement is stored.
//
// # The way of a task
//
//  1. The ballot subscribes to the registry, and puts each placeable task in the backlog of its service.
//  2. It opens a poll: it sends one Ballot with the service's tasks to every voter, and each answers with Votes.
//  3. A task for which all say yes goes to the broker in a Pending, with what the voters granted it.
//  4. A task for which one says no fails with that reason.
//  5. A task for which one says wait stays in the backlog. That voter puts the service on its wait list, and sends
//     Reconsider when the cause may have gone. The task is then polled again.
//
// The broker hands a task back with Return if its placement was refused, or if no node has room for it. Its grants are
// then released. A refused task is polled again after a pause, and one without room once the broker sends Resume.
//
// # The voters
//
//	after    waits for the services that a service comes after
//	restore  waits, after a restore from a backup, until the nodes have listed their volumes
//	pools    grants a value of each pool that a task claims
//	ports    grants a service its published ports
//	secrets  waits until a task's secrets exist and can be read
//
// Each is a child actor of the ballot. A program that embeds Troupe adds its own with package voter, and
// custom.go makes an actor of each of those.
//
// # Invariants
//
//   - Grants are all or nothing. If one voter says wait, what the others granted is released at once, so two tasks
//     cannot deadlock on two pools. The tasks of a gang pass together or not at all.
//   - No vote is stored, and a task's grant is provisional until it is stored with the task's placement. After a
//     restart the same tasks are polled again. The registry refuses a pool's value that was given out twice.
//   - A voter that is asked about a task again gives the same grants.
//   - No wake-up is lost. A voter that starts, or rebuilds its state, asks for every service to be reconsidered. A
//     Reconsider that arrives during a poll cancels any wait that its sender casts in that poll.
//   - A service has one poll open at most. A voter that does not answer counts as a wait, and is asked again.
//   - Services that are woken together are polled by priority, and then by how long ago a task of theirs last passed.
//
// # Where to begin
//
// ballot.go has the actor and its messages, backlog.go what it keeps for a service, and poll.go the asking and the
// counting. builtin.go has what Troupe's own voters share, and voters.go the three simplest of them. To add a voter,
// implement rule and list it in [New].
package ballot
