// Package table is the in-memory database beneath the registry. It knows nothing of what it stores.
//
// A Schema lists tables and indexes, which add themselves to it as they are declared. A DB holds the rows of
// each in a copy-on-write B+ tree, so it can be frozen for readers in a time that does not depend on its size.
//
// A Table holds protobuf objects, and is what gets stored. It is changed through a Tx, which logs each edit so
// that it can be undone, and so that the edits of a batch can be written out as one record. An Index is derived
// from tables by their Derive functions, and is never stored.
//
// The type parameter O is the message that has a list for each table's objects. A record is two of those: the
// objects that were put, and those that were deleted.
package table
