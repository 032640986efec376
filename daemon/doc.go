// Package daemon assembles a server, an agent or both in this process, from the supervisor's trees and what they need
// around them: a data directory, membership of a cluster, certificates, storage and listeners.
//
// With a data directory a daemon is durable, and a later start adopts the tasks that an earlier one left. Without one
// it keeps its state in memory, and nothing outlives the process, however that ends.
//
// Begin reading at [Start]. It takes the data directory and the ports, and then runs the steps of its role, which
// start.go lists in order. Each step registers what undoes it, and [Daemon.Close] undoes them from the last to the
// first.
//
// The package serves the troupe command. Programs that embed a daemon use cmd/troupe/member.
//
// # The data directory
//
//	daemon.json          the role, the name, the addresses, and the outside etcd if there is one
//	pki/                 keys and certificates: the authority's, the server's and the agent's
//	etcd/                a server's registry
//	blobs/               its copies of the files that were sent, and of outputs
//	admin.yaml, ca.pem   for a server's clients
//	journal.db           an agent's tasks
//	keepers              the keepers that may still have processes
//	tasks/, containers/  the files of its two drivers
//	cache/               the inputs that its tasks have had, which may be deleted at any time
//	volumes/             the volumes of its processes
//
// A directory belongs to a cluster from the moment that daemon.json says so. Before that it holds no registry and no
// tasks, so after a first start that failed or was killed, the next one is free to do anything.
package daemon
