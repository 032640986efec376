// Package supervisor starts Troupe inside a Proto.Actor system.
//
// StartServer and StartAgent each start a supervision tree in the system that they are given, and
// leave the system itself as it was. Storage, election, transport and the driver are passed in.
//
//	server                      agent
//	├─ election                 ├─ registrar   the node's journal
//	├─ gateway                  ├─ tasks ─ runner-<task>
//	├─ link-<n>                 ├─ logs, execs, routes, survey
//	├─ courier, actor-routes    └─ link
//	├─ replica, uplink
//	└─ leader                   actors         an agent's second tree, which stops last
//	   ├─ registrar             ├─ uplink, courier
//	   ├─ arbiter, evictor      └─ host, usage   if it has kinds
//	   ├─ nodes, usage
//	   ├─ broker ─ planner-<n>
//	   ├─ ballot ─ voter-<name>
//	   └─ services ─ reconciler-<service>
//
// The leader exists only while the server leads, and the replica and the uplink while it does not.
// An actor that fails is restarted alone, after a delay that grows, and rebuilds what it keeps from
// the registry. Only a registrar takes its siblings with it.
//
// Begin with server.go and agent.go, which are what a host calls. The actors at the tops of the trees are in
// server_actor.go, leader.go, agent_actor.go and agent_calls.go.
//
// The fields Runtime, Operator, Forwarder, Blobs, Stager, CallDialer and CallAddress of the configs are for Troupe's
// own daemons and simulations, and their types may change. A host leaves them unset.
package supervisor
