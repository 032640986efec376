//go:build linux

// Bench measures the real troupe binary, and compares it with Nomad where that is installed. `make bench` builds and
// runs it, and docs/performance.md describes each benchmark.
//
// The command starts itself again as a worker, so that it can end every process that a benchmark leaves behind. The
// worker runs the chosen benchmarks one after another, each in a fresh directory. A benchmark checks that its work was
// done correctly before it reports a figure, and the command fails if any check does.
//
// The benchmarks are in four packages:
//
//   - internal/peers runs real tasks, and gives Troupe and Nomad the same work.
//   - internal/scale loads a server with thousands of simulated nodes.
//   - internal/embedded measures Troupe as a library.
//   - internal/byname calls actors across processes, beside Proto.Actor's own cluster.
//
// These support them:
//
//   - internal/lab defines a benchmark, and starts and measures its processes. Begin reading there.
//   - internal/sandbox runs the worker, in namespaces of its own when Nomad takes part.
//   - internal/nomad runs Nomad and talks to it.
//   - internal/actornode is what the processes of internal/byname run.
//   - simnodes is the program that simulates nodes.
//
// The directory packing holds a separate command, which measures how well the scheduler packs GPUs.
package main
