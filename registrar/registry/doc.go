// Package registry is all durable state at a version, and the rules by which it changes.
//
// Readers hold a Snapshot, which never changes. The registrar holds the one Writer, which applies
// operations to copy-on-write trees. Every operation checks its own invariants, because its sender
// may have restarted or worked from an old snapshot, and one that refuses leaves no trace.
//
// Only objects are stored. Indexes and totals are derived from them as they are put and deleted, in
// whatever order that happens, so replaying the log gives the same snapshot.
//
// The package serves Troupe's own actors. Programs use the supervisor and api packages.
package registry
