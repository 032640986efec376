// Package blobhttp carries the calls of a blob.Store over HTTPS, on a server's one port.
//
// It uses HTTP/1.1, with a connection for each call under way. So only TCP limits the rate, and bulk never waits in the
// same queue as the API's calls, their pings or a node's heartbeats.
//
// Every call is a POST. The body of a put is a count in four bytes, then the ID and the size of each blob, and then
// their data. Most other bodies are a run of IDs. Numbers have their most significant byte first.
//
// A response is a run of frames: a kind in one byte, a length in four, and that many bytes. It is whole only if its
// last frame is an end or a failure. A server that is at work says so each second, so silence means that it is frozen
// or cut off.
package blobhttp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/messages"
)

// Prefix begins the path of every call.
const Prefix = "/troupe.blobs.v1/"

// These are the calls. Servers make the first three of each other too, under ownScope, for the copies of one server.
const (
	callMissing = "missing"
	callPut     = "put"
	callGet     = "get"
	callOutputs = "outputs"
	callList    = "list"
	ownScope    = "own/"
)

const (
	contentType = "application/x-troupe-blobs"
	// bucketHeader names the bucket of a server that calls another.
	bucketHeader = "Troupe-Bucket"
)

// These are the kinds of frames.
const (
	frameAlive   = 'a'
	frameData    = 'd'
	frameFailure = 'f'
	frameEnd     = 'e'
)

const (
	idBytes          = len(blob.ID{})
	frameHeaderBytes = 1 + 4
	putEntryBytes    = idBytes + 4
	slotTreeBytes    = 8 + idBytes
	// bufferBytes is the size of the buffers on a connection, which larger reads and writes pass by.
	bufferBytes   = 64 << 10
	aliveInterval = time.Second
)

func encodeIDs(ids []blob.ID) []byte {
	data := make([]byte, 0, len(ids)*idBytes)
	for _, id := range ids {
		data = append(data, id[:]...)
	}
	return data
}

// appendIDs decodes a run of IDs.
func appendIDs(ids []blob.ID, data []byte) ([]blob.ID, error) {
	if len(data)%idBytes != 0 {
		return nil, fmt.Errorf("%d bytes are no list of blobs", len(data))
	}
	for id := range slices.Chunk(data, idBytes) {
		ids = append(ids, blob.ID(id))
	}
	return ids, nil
}

// encodePut returns the parts of a put's body.
func encodePut(blobs []blob.Blob) [][]byte {
	parts := make([][]byte, 1, 1+len(blobs))
	header := binary.BigEndian.AppendUint32(nil, uint32(len(blobs)))
	for _, b := range blobs {
		header = append(header, b.ID[:]...)
		header = binary.BigEndian.AppendUint32(header, uint32(len(b.Data)))
		parts = append(parts, b.Data)
	}
	parts[0] = header
	return parts
}

// failureOf returns what a caller is told of an error.
func failureOf(err error) *messages.Failure {
	code := messages.FailureCode_FAILURE_CODE_UNAVAILABLE
	if failure, ok := errors.AsType[*messages.Failure](err); ok {
		code = failure.Code
	}
	switch {
	case errors.Is(err, blob.ErrGone):
		code = messages.FailureCode_FAILURE_CODE_NOT_FOUND
	case errors.Is(err, blob.ErrFull):
		code = messages.FailureCode_FAILURE_CODE_NO_ROOM
	}
	return messages.Failf(code, "%s", strings.ToValidUTF8(err.Error(), "?"))
}

// refusal is a failure that a server sent. It is blob.ErrGone or blob.ErrFull if the server's error was.
type refusal struct{ failure *messages.Failure }

func (r refusal) Error() string { return r.failure.Message }
func (r refusal) Unwrap() error { return r.failure }

func (r refusal) Is(target error) bool {
	switch r.failure.Code {
	case messages.FailureCode_FAILURE_CODE_NOT_FOUND:
		return target == blob.ErrGone
	case messages.FailureCode_FAILURE_CODE_NO_ROOM:
		return target == blob.ErrFull
	}
	return false
}
