// Package layout keeps a log and its checkpoint in an ordered key-value store. Every store is built on it, so
// it is the stored format of both bolt and etcd, and a compatibility promise.
//
// # Format 1
//
// In a key a number is 16 lower-case hexadecimal digits, and in a value 8 bytes, big-endian.
//
//	format                        the text "1"
//	log/head                      version, batch
//	log/<version>                 prev, writer, piece count, and the data if the count is 0
//	piece/<version>/<writer>/<n>  piece n of a large record
//	checkpoint                    version, writer, piece count; all 0 before the first
//	chunk/<version>/<writer>/<n>  piece n of the checkpoint's chunks, taken end to end
//
// Pieces count from 0. A piece is one byte, 1 if it ends a record or a chunk and 0 otherwise, and
// then data. Its size is no part of the format. Every later format keeps the key "format".
// Records that the checkpoint covers may remain. They are whole, and Load passes them over.
//
// # Staging
//
// A writer is a random number, drawn for each attempt, so no attempt overwrites another's pieces.
// Pieces mean nothing until one transaction publishes the record or checkpoint that names their
// writer. That transaction also deletes the pieces of every attempt that has lost to it. Pieces are
// staged under the same condition as they are published, so an attempt that has lost can add no more.
package layout
