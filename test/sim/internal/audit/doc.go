// Package audit checks that a simulated cluster keeps the guarantees in docs/reliability.md.
//
// The simulation tells an [Audit] of four kinds of event, each as it happens:
//
//   - a record that the store has accepted ([Audit.Stored]);
//   - a process that starts or ends, and a health check that runs ([Audit.Started], [Audit.Running], [Audit.Probed]);
//   - a client's request and its replies ([Audit.Call]);
//   - a fault that may excuse a stop or a silence ([Audit.Troubled], [Audit.Rebooted] and others).
//
// From these the audit builds its own model of the cluster, and checks each event against that. The first failed
// check is kept in [Audit.Violation]. [Audit.Seen] counts the situations that the checkers have met, so that a test
// can tell a search that found nothing from one that reached nothing.
//
// # Independence
//
// Of the product, this package imports only the generated message types, and it calls none of the hand-written methods
// on them. Rules that the product also has, such as whether a task fits a node, are written again here on purpose, so
// that one mistake cannot be made in both places.
//
// # Where to read
//
//   - audit.go names the checkers. objects.go is the model, and mirror.go applies each record to it.
//   - placement.go, slots.go, stops.go, rollouts.go, nodes.go, cron.go, volumes.go, published.go, secrets.go and
//     pipelines.go check the decisions that are stored.
//   - runs.go, overlap.go, health.go and data.go check the processes that really run.
//   - clients.go checks the answers to clients, and output.go what is printed of a job's output.
//   - settled.go says whether the cluster has finished its work.
package audit
