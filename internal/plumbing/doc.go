// Package plumbing holds the messages that only Troupe itself uses: what its actors say to each other, the frames of
// its links, and the records of its stores. Most of it is generated from proto/troupe/plumbing. What users and
// embedding programs see is in package messages.
//
// These names are no part of any promise, but the field numbers of whatever is stored or crosses a link are.
package plumbing
