// Package scheduler makes Troupe's decisions: which tasks a service should have, what they are
// granted, where they go, and whether a plan still holds.
//
// It has no actors, goroutines, clocks or I/O. Each decision is a function of a snapshot, and of a
// little memory that only saves work or counts what is not yet stored. None is trusted: the registry
// checks every change against its invariants.
//
// The package serves Troupe's own actors. Programs use the supervisor and api packages.
package scheduler
