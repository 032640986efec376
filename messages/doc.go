// Package messages holds the specs, the requests and responses of the API, and what hosted actors are told.
// Most of it is generated from proto/troupe/v1. The rest is defaults and small methods on the generated types.
//
// A message is never changed once it has been sent or stored, so actors share them without copying.
package messages
