// Package supervisor starts Troupe inside a Proto.Actor system.
//
// StartServer and StartAgent each plant a supervision tree in the system that they are given, and
// leave the system itself as it was. Storage, election, transport and the driver are passed in.
//
//	server                      agent
//	├─ election                 ├─ registrar   the node's journal
//	├─ gateway                  ├─ tasks ─ runner-<task>
//	├─ link-<n>                 ├─ logs
//	└─ leader                   └─ link
//	   ├─ registrar
//	   ├─ arbiter, nodes
//	   ├─ broker ─ planner-<n>
//	   ├─ ballot ─ voter-<name>
//	   └─ services ─ reconciler-<service>
//
// An actor that fails is restarted alone, after a delay that grows, and rebuilds what it keeps from
// the registry. Only a registrar takes its siblings with it.
package supervisor
