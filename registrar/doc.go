// Package registrar is the only writer of durable state.
//
// A registrar is an actor that takes Operations and answers each with an Outcome once it is durable.
// When idle it commits at once. Operations that arrive during a commit form the next batch, which is
// stored as one record of effects by compare-and-swap on the version. If another writer has taken
// over, or storage stays down, the registrar aborts: it tells its parent, and fails every operation.
//
// A standalone registrar has storage of its own. A nested one is a named section of its parent's
// registry, and shares the parent's batches. Both speak the same protocol.
//
// On a server that does not lead, a replica ([NewReplica]) reads the same log into the same snapshots. Actors talk to
// either through a [Client]. To follow a write, begin at registrar.go, and go on to commit.go.
//
// The package serves Troupe's own actors. Programs use the supervisor and api packages.
package registrar
