// Package scheduler holds Troupe's decisions: which tasks a service should have, where they go, which must leave
// their nodes, and why one waits. Each decision has a package, and an actor that carries it out.
//
//	reconcile  which tasks a service should have    actors/reconciler
//	place      what a task is granted, its node     actors/ballot, broker, planner and arbiter
//	evict      which tasks must leave their nodes   actors/evictor
//	explain    why a task waits, in words           actors/gateway, ballot and broker
//	dryrun     all of them on a private registry    `troupe plan` and `troupe simulate`
//
// Imports run from dryrun through reconcile, evict and explain down to place. This package has only the [Queue]
// in which the actors keep waiting work, and the tests that run the decisions together on a real registry.
//
// # Where to begin
//
// Follow one task:
//
//  1. reconcile.Reconciler.Pass finds a slot without a task, and creates one.
//  2. The ballot's voters let it pass. place.Granter sets aside the values of the pools that it claims.
//  3. place.Planner.Plan ranks the nodes, and proposes one in a plan.
//  4. place.Judge checks the plan against the plans in flight. The registry checks it again, and stores it.
//  5. While no node has room, place.FitsAny tells the broker when to plan the task again, and explain.Status tells
//     the user what is in the way.
//  6. Once it runs, evict.FromNode and evict.RuleWatcher decide whether it may stay on its node.
//
// # Invariants
//
// A decision is a function from a snapshot of the registry to a proposed change. There are no actors, goroutines or
// I/O here. The time and any randomness are arguments, and no result depends on the order of a map, so the same
// inputs give the same decision.
//
// Some decisions have memory, which either saves work or counts what is not stored yet. Losing it is harmless: a
// new Reconciler, Planner or RuleWatcher catches up from a snapshot. None is safe for concurrent use.
//
// No decision is trusted. Its snapshot may be old by the time that it is stored, so the registry checks every change
// against its own invariants, and a change that is refused is decided again. The rules for whether a task fits a
// node are in internal/fit, below the registry, so that planners and the registry cannot disagree about them.
//
// Work is bounded. A decision costs in proportion to what has changed, and a large change is split over several
// passes, so that no service can hold up the others.
//
// These packages serve Troupe's own actors. Programs use the supervisor and api packages.
package scheduler
