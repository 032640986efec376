// Package sim tests whole clusters with scripted scenarios. The servers and agents are the real actor trees, but they
// run on one thread, with a seeded dispatcher, a fake clock, storage in memory and a fake driver. So a test can let an
// hour pass in a moment, and the same seed always gives the same order of messages.
//
// A test makes a cluster, adds nodes, applies services, advances the clock, and compares what the API says with what
// really ran:
//
//	c := newCluster(t, 1)
//	c.addNodes(2, 4)
//	c.apply(job("batch", "takes=1s", count(2)))
//	c.wait("batch")
//	expect(t, "its runs", c.runLog.text("batch"), "0/1:ok 1/1:ok")
//
// Each file of tests has one topic. These files hold the helpers that they share, in the order to read them:
//
//   - cluster_test.go: a cluster of one server, its nodes, and requests to it.
//   - specs_test.go: builders of services, jobs and pools.
//   - runlog_test.go: the record of what really ran, which also fails a test that runs something twice.
//   - members_test.go: clusters of three servers, with control over elections.
//   - placement_helpers_test.go: options and queries for tests of placement.
//
// The directories beneath hold the rest of the simulation:
//
//   - internal/fakedriver is the driver. It defines the words of a task's script, such as takes=1s.
//   - internal/chaos runs random workloads under random faults, where this package runs scripted ones.
//   - internal/audit checks the guarantees during those runs.
//   - search is the command behind `make sim-cluster`, which runs many seeds of chaos or replays one.
//   - bank runs the actors of examples/bank under seeded faults, for `make sim-actors`.
package sim
