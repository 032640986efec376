// Package kit is the framework that Troupe's actors are written in, on top of Proto.Actor.
//
// An [Actor] never blocks, sleeps or starts a goroutine. It gets time, randomness and I/O from its [Context], and these
// all come from one [Runtime], so that the same actors can run on one thread from a seed.
//
// An incarnation is the life of an actor from one start to its next restart or stop. Timers ([Context.After]), the
// results of I/O ([Go]) and replies ([Ask]) come back through the mailbox as callbacks. Each belongs to the incarnation
// that asked for it, and none runs after a restart.
//
// [StartTree] starts a supervision tree, and [Context.Spawn] adds children to it.
package kit
