// Package api serves a cluster's API over HTTP, and is the Go client of it.
//
// The handler speaks gRPC, gRPC-Web and JSON, and keeps no state of the cluster. It checks each call's token before
// it reads the body, and passes the request and the caller's identity to a Gateway. A request has at most 64 MiB,
// compressed or not. JSON is answered with the field names of the .proto files, and refused if it has a field that
// they lack. An error has the code that is nearest to its messages.Failure, and the Failure itself as a detail.
//
// An ordinary call needs no code here. The handler's routes come from the services in the .proto files, and the
// client's methods are generated from them. Who may make a call, and whether it is a write that needs a request ID,
// come from the table of methods in actors/gateway/methods.go. The exceptions are Logs and Backup, which stream;
// StartExec and ListServers, which the handler adds to; and Apply and Act, which may travel on a stream of writes.
//
// Begin with NewHandler in handler.go for the server, and with callWithRetries in client_retry.go for the client.
package api
