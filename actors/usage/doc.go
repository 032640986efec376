// Package usage carries the figures of actors that are called by name from their nodes to the leader.
//
//	host → reporter → actors link → collector → gateway → status, dashboard, metrics
//
// A node's [Reporter] samples the counts of its host of actors, and sends how much they have risen. The leader's
// collector adds that up for each service, in memory alone. So a sum begins at zero with each leader, and does not fall
// when a node goes or restarts.
package usage
