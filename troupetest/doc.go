// Package troupetest runs a cluster of several members inside a test, from a seed.
//
// The members are Troupe's real servers and agents, with the test's own actors on them. Everything beneath is
// simulated: the clock, the network, the election and the stores. It all runs on one thread, so the same seed gives
// the same run, and what a test shares between its clients and its actors needs no lock.
//
//	c := troupetest.Start(t, troupetest.Config{Kinds: troupe.Kinds(counter)})
//	cluster := troupe.On(c.Member(0))
//	err := cluster.Apply(t.Context(), troupe.Service("counters").OnDemand(counter))
//	c.Member(1).Crash()
//	c.Advance(time.Minute)
//
// Nothing happens, and no time passes, except while the test is in a call that blocks. Such a call may come from the
// test's own goroutine or from a client that [Cluster.Go] has started, but from no other goroutine, and from no actor.
//
// docs/testing-actors.md is the guide.
package troupetest
