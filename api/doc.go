// Package api serves a cluster's API over HTTP, and is the Go client of it.
//
// One handler speaks gRPC, gRPC-Web and JSON. It keeps no state of the cluster: it checks each call's
// credential before it reads the body, and passes the request to a Gateway. A request has at most
// 64 MiB, compressed or not. JSON is answered with the field names of the .proto files, and refused
// if it has a field that they lack.
//
// An admin may make any call. A viewer may use reflection, and call ListServers, ListVolumes and the List,
// Get, Why and Logs calls of TroupeService, but not ask for specs or revisions. The tokens of agents and
// servers are good for no call.
//
// An error has the code that is nearest to its messages.Failure, and the Failure itself as a detail.
//
// The client sends small writes that follow each other closely over a line, which line.proto describes.
//
// A stream of logs begins with a response that has no lines, which says that the service was found.
package api
