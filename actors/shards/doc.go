// Package shards is a node's host of actors that are called by name. Package named has the overview.
//
// One actor, the host, does the bookkeeping of all the node's shards, so that one frame and one commit serve them all.
// Here a shard is any task that is called: it may also be the actor of a slot or an item. An entity is one of its
// actors, whether or not that is running, and an activation is one run of it. A turn is an activation's handling of one
// message. Users' code runs only in activations, which tell the host the result of each turn.
//
//	host.go        the actor, and what reaches it
//	client.go      takes calls from a courier's connection, and answers them
//	shard.go       a task's life; task.go has the actor that stands for it, and plain.go serves one that has its own
//	entity.go      delivers calls to an activation, and replaces one that has failed
//	activation.go  runs the user's actor, with the context in context.go
//	mailbox.go     holds an activation's messages; dispatcher.go runs the mailboxes
//	turn.go        applies the result of a turn to the entity's record
//	record.go      the requests that a record remembers
//	commit.go      stores records, and then sends the answers that waited for that; load.go reads them
//	reminders.go   wakes entities; outbox.go sends their messages to other actors
//	tick.go        stops actors that are idle or hung
//
// # Invariants
//
//   - An entity's record has the results of whole turns, in order. A turn that is not applied ends its activation, and
//     the next starts from the record.
//   - No answer that depends on a record leaves before a commit that began after that turn has succeeded.
//   - A commit is under way for at most one set of records at a time, and each has a higher sequence than the last.
package shards
