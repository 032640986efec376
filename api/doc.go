// Package api serves a cluster's API over HTTP, and is the Go client of it.
//
// The handler speaks gRPC, gRPC-Web and JSON, and keeps no state of the cluster. It checks each call's token before
// it reads the body, and passes the request and the caller's identity to a Gateway. A request has at most 64 MiB,
// compressed or not. JSON is answered with the field names of the .proto files, and refused if it has a field that
// they lack. An error has the code that is nearest to its messages.Failure, and the Failure itself as a detail.
//
// Neither the handler nor the client has code for each call. The handler's routes come from the services in the
// .proto files, and the client's methods are generated from them. Who may make a call, and whether it is a write
// that needs a request ID, come from the table of methods in actors/gateway/methods.go.
//
// Begin with NewHandler in handler.go for the server, and with callWithRetries in client_retry.go for the client.
package api
