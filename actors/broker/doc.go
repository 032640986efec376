// Package broker decides whose tasks are placed next, and when tasks that do not fit are tried again.
//
// The ballot sends it the tasks that every voter has let pass. It keeps one entry for each service that has such
// candidates, and hands entries to its planners, which send their plans on to the arbiter. It stores nothing: after a
// restart it starts empty, and asks the ballot to send everything again.
//
// It also knows what planners cannot read from the registry: the nodes on which tasks fail to start, and the room that
// is reserved. It sends those with each evaluation as hints, and gives them to scheduler/explain when a user asks why.
//
// # The life of an entry
//
//	queued      It waits for a planner, by priority and then by how long ago it last had a task placed.
//	evaluating  A planner has its candidates, or their plan is with the arbiter. It is queued again if any are left.
//	parked      None of its candidates fits. Those with grants go back to the ballot, so that others can have the
//	            values. It is queued again by the first commit that gives it room.
//
// An entry without candidates is forgotten, unless it is being evaluated or the ballot holds tasks of it.
//
// # Invariants
//
// No wake-up is lost. An entry is parked only after a check against the latest snapshot, and every later commit is
// still to be delivered, and is checked for room. So a parked entry needs no polling, and an idle broker no timer.
//
// A service has one evaluation at a time, so a task is in at most one plan that has not timed out.
//
// Planning in parallel does not change who gets the room. An entry is not dispatched while one of higher priority is
// with a planner, nor beside one whose choice it would change in a way that the arbiter does not check.
//
// Room that a service's task frees does not go to a lower priority in the moment that the service takes to create its
// next task. The broker expects those tasks, and holds lower ranks back for a bounded time.
//
// Small jobs cannot starve a large task or a gang of the same or a higher priority. If they keep taking the room that
// it waits for, that room is reserved. There is one reservation at a time.
//
// # Where to begin
//
// broker.go has the messages and the entries. Then follow an entry through dispatch.go, which chooses the next
// entry and takes in the result, and park.go, which parks and wakes. expect.go and reserve.go keep the last two
// invariants. Whether a task fits, and what to reserve, is decided in scheduler/place.
package broker
