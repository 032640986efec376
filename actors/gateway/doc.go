// Package gateway is the one actor that clients talk to, from the API or from a program that embeds Troupe. It
// answers each request exactly once, with its response or a Failure.
//
// Begin with the table in methods.go, which has a row for each request: who may make it, where it is handled, and
// its handler. The function serve takes every request through the same steps. It sheds load, authorizes the caller
// if the request came with one, validates the request, and on a follower forwards what only the leader can handle.
//
// A write becomes an operation for the registrar. Before a read, the gateway has the registrar or the replica confirm
// that its snapshot is current, unless the caller accepts a stale one.
package gateway
