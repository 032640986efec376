// Package bank runs the actor of examples/bank under seeded faults, on package troupetest. Package ledger judges it.
//
// The example is a module of its own, which Troupe's cannot import. So this is a third, and its go.work joins them.
package bank
