// Package fit decides whether a task fits a node. It is pure, and lies below the registry so that planners, the
// arbiter and the registry's writer all ask the same code and cannot disagree.
//
// A NodeResources is a node and what its live tasks hold; the registry keeps one for each node. A ProjectedNode is one
// as it would be if some tasks came and others went. Rules are a service's needs and its rules of placement: begin
// with Rules.FitFailure. Violations finds the tasks that break a rule where they already are.
//
// Choosing among the nodes that fit is the scheduler's work.
package fit
