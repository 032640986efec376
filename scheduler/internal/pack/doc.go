// Package pack prices a placement by the capacity that it strands: what stays free on a node, but is
// of no use to the kind of work that the cluster runs.
//
// The work so far stands in for the work to come. A device is stranded by a remainder that no share
// fills (waste.go), by a node that is too broken up or too short of CPU and memory for the shapes
// that want it (vacancy.go), and by tasks that could have gone elsewhere taking the nodes that others
// are constrained to (market.go). Without devices, CPU and memory strand each other (balance.go).
//
// Prices depend only on the snapshots that were learned from and on the room. Every cache is bounded,
// and none changes a result.
package pack
