// Package messages holds everything that Troupe's actors, links and API say to each other, and
// everything that it stores. Most of it is generated from proto/. The rest is validation, defaults
// and small methods on the generated types.
//
// A message is never changed once it has been sent or stored, so actors share them without copying.
package messages
