// Package named is what the parts share that let a program call actors by name.
//
// # The way of a call
//
//	package troupe → courier → connection → host → the actor → host → uplink → store
//	package troupe ← courier ← connection ← host ←──────────────────── uplink ← store
//
// The courier, in actors/courier, is the caller's side. It follows where a service's actors are, sends calls straight
// to their nodes in batches, and tries again when an actor moves. The host, in actors/shards, is the node's side. It
// starts an actor at its first message, holds each reply until what led to it is stored, and stops the actor when it
// is idle. Both reach the leader through an uplink, which answers [plumbing.WatchActors], [plumbing.CommitState],
// [plumbing.LoadState] and [plumbing.ListWakes].
//
// # Why a request takes effect once
//
//   - An actor's record has its state and the requests that made it, and is stored as one. A request that comes again
//     gets the stored reply.
//   - Each commit is conditional on the shard's fence, which a new task raises before it reads anything. A reply that
//     changed nothing waits for a check of that fence.
//   - A request that changed nothing is not stored. An old try of it still cannot take effect later: it names the task
//     that it is for, and a host takes nothing from a courier's connection once that has opened another.
//   - A message from one actor to another is stored in the sender's record, and sent until the receiver has stored it.
//
// An actor without state remembers nothing. It gets a request at most once, and the caller is told if that is in doubt.
package named
