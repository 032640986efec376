// Package agent makes a node run its assignments.
//
// A task is in the journal before it is started, and stays there until a server has stored its end. With a driver that
// never starts a task twice, that lets the agent die at any point and come back: it adopts what runs, reports what has
// ended, and starts nothing that a server has not confirmed.
//
// The actor that [New] returns has a record of each task. After every event it calls advance (record.go), which picks
// the task's next step. For one task these are:
//
//  1. applyAssignments (tasks.go) gets the task from the link, and makes its record.
//  2. clearToStart (record.go) waits for whatever on the node is in its way: a possible duplicate of this agent
//     (duplicate.go), a task that no server wants (unwanted.go), or a port in use (ports.go).
//  3. writeJournal (journal.go) stores it.
//  4. instruct (record.go) gives it a runner, which is a child actor. Simple tasks skip this (batch.go). One that was
//     handed ahead of time first waits for its turn (ahead.go).
//  5. The runner (runner.go) builds a driver.Launch (launch.go) and calls the driver's Run. From then on it checks the
//     task's health (health.go), and stops the task when that is wanted.
//  6. observe (record.go) gets each status that the driver reports, and flush (tasks.go) sends it to the link.
//  7. Once a server has stored its end, writeJournal deletes it, and only then does the driver forget it.
//
// The node's other actors keep its routes, probe its drivers, and serve logs and exec. The package serves Troupe's own
// supervisor. Programs use that, and the drivers beneath this package.
package agent
