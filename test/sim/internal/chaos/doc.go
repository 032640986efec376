// Package chaos runs whole clusters under random workloads and faults, all drawn from one seed.
//
// The servers and agents are the production actor trees. Everything beneath them is simulated, on one thread: the
// dispatcher, the clocks, the network, the election, the stores and the drivers. Package audit checks every step.
//
// # A run
//
// [Run] takes one seed through these phases, and stops at the first violation:
//
//  1. Bootstrap starts three servers and the first nodes.
//  2. In the fault phase, clients change the workload while faults are injected.
//  3. Healing ends every fault.
//  4. The cluster must settle: it finishes its work, and then stores nothing more.
//  5. Every service is removed, and all that the services held must be free again.
//
// One run in six restores an older backup in place of the last two phases, and must recover from that. [Search] runs
// many seeds in parallel, and [Explain] replays one that failed.
//
// # Determinism
//
// A seed must always give the same run, which [Result.Trace] lets a test check. So nothing here may read the real
// clock, let a goroutine of its own touch a run, or act in the order of a map. All choices come from seeded
// generators, so adding or reordering a random draw changes what every seed does.
//
// # Where to read
//
//   - chaos.go and phases.go: the phases. wakeups.go and restore.go have the longer ones.
//   - workload.go, specs.go, volumes.go and client.go: what the users ask for, and how they retry.
//   - readers.go: the users who follow the output of jobs, with the product's own package delivery.
//   - injector.go: when faults happen. faults.go lists the kinds, and nodes.go and copies.go have more of their code.
//   - machine.go and process.go: a machine, and the server or agent process on it.
//   - network.go, store.go, election.go and planning.go: the simulated parts and their delays.
package chaos
