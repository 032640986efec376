package blobhttp

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

const (
	viewer = messages.Role_ROLE_VIEWER
	admin  = messages.Role_ROLE_ADMIN
	node   = messages.Role_ROLE_AGENT
	server = messages.Role_ROLE_SERVER
)

// budgets is the memory that the calls of each role share for the data of blobs. So no role can hold up another, and a
// server that waits for another server never waits for itself.
var budgets = map[messages.Role]int64{viewer: 16 << 20, admin: 32 << 20, node: 64 << 20, server: 32 << 20}

const maxBodyBytes = 4 + blob.BatchSize*putEntryBytes + blob.MaxSize

// Server is what a handler serves.
type Server interface {
	// Store is that of the whole cluster.
	blob.Store
	// Authenticate returns the sender of a request. The role of a node or a server comes from its certificate.
	Authenticate(request *http.Request) (guard.Caller, error)
	// Own returns the copies of this server, for another that keeps its own in a bucket, or on its disk if that is
	// empty. List names the same blobs.
	Own(bucket string) (blob.Store, error)
	List(ctx context.Context, bucket string) ([]blob.ID, error)
	JobOutputs(ctx context.Context, job uint64) ([]blob.SlotTree, error)
}

type method struct {
	roles []messages.Role
	serve func(call) error
}

var methods = map[string]method{
	callGet:                {[]messages.Role{admin, node, viewer}, call.get},
	callMissing:            {[]messages.Role{admin, node}, call.missing},
	callPut:                {[]messages.Role{admin, node}, call.put},
	callOutputs:            {[]messages.Role{node}, call.outputs},
	ownScope + callGet:     {[]messages.Role{server}, call.get},
	ownScope + callMissing: {[]messages.Role{server}, call.missing},
	ownScope + callPut:     {[]messages.Role{server}, call.put},
	ownScope + callList:    {[]messages.Role{server}, call.list},
}

type handler struct {
	server  Server
	budgets map[messages.Role]*semaphore.Weighted
}

// NewHandler returns the handler of the paths that begin with Prefix.
func NewHandler(server Server) http.Handler {
	h := &handler{server: server, budgets: make(map[messages.Role]*semaphore.Weighted)}
	for role, bytes := range budgets {
		h.budgets[role] = semaphore.NewWeighted(bytes)
	}
	return h
}

func (h *handler) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	name := strings.TrimPrefix(request.URL.Path, Prefix)
	caller, err := h.server.Authenticate(request)
	if err == nil {
		err = admit(caller, name, request.ContentLength)
	}
	if err != nil {
		// The body stays unread, so the connection is of no more use.
		writer.Header().Set("Connection", "close")
		refusal := newStream(writer, request)
		refusal.setStatus(cmp.Or(statuses[failureOf(err).Code], http.StatusServiceUnavailable))
		refusal.finish(err)
		return
	}
	c := call{
		stream: newStream(writer, request), server: h.server,
		ctx: blob.WithBudget(request.Context(), h.budgets[caller.Role]),
		own: strings.HasPrefix(name, ownScope), bucket: request.Header.Get(bucketHeader),
	}
	defer func() { c.finish(err) }()
	err = errInterrupted
	err = methods[name].serve(c)
	// A caller that is still sending would not hear the answer.
	_, _ = io.Copy(io.Discard, c.stream)
}

// statuses are those of refusals that come before a call has begun. Troupe's client reads the failure instead.
var statuses = map[messages.FailureCode]int{
	messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED: http.StatusUnauthorized,
	messages.FailureCode_FAILURE_CODE_FORBIDDEN:       http.StatusForbidden,
	messages.FailureCode_FAILURE_CODE_INVALID:         http.StatusBadRequest,
}

// errInterrupted is the answer if a call panics.
var errInterrupted = messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "the server failed during the call")

func admit(caller guard.Caller, name string, length int64) error {
	method, known := methods[name]
	switch {
	case !known:
		return invalid("this server has no call %s: it may be of an earlier release", guard.Printable(name))
	case caller.Role == viewer && !slices.Contains(method.roles, viewer):
		return caller.Forbid("send files", admin)
	case !slices.Contains(method.roles, caller.Role):
		return caller.Refuse(messages.FailureCode_FAILURE_CODE_FORBIDDEN, "this credential may not ask for that")
	case length < 0 || length > int64(maxBodyBytes):
		return invalid("a request must give its length, which is at most %d bytes", maxBodyBytes)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, format, args...)
}

// call is a request that has been admitted.
type call struct {
	*stream
	server Server
	ctx    context.Context
	own    bool
	bucket string
}

func (c call) store() (blob.Store, error) {
	if c.own {
		return c.server.Own(c.bucket)
	}
	return c.server, nil
}

// storeAndIDs reads a body that is a run of IDs.
func (c call) storeAndIDs() (blob.Store, []blob.ID, error) {
	body, err := io.ReadAll(io.LimitReader(c.stream, int64(blob.BatchSize*idBytes+1)))
	if err != nil {
		return nil, nil, err
	}
	ids, err := appendIDs(nil, body)
	if err != nil {
		return nil, nil, invalid("the request is no list of up to %d blobs", blob.BatchSize)
	}
	store, err := c.store()
	return store, ids, err
}

func (c call) sendIDs(ids []blob.ID, err error) error {
	for batch := range slices.Chunk(ids, blob.BatchSize) {
		if err == nil {
			err = c.send(encodeIDs(batch))
		}
	}
	return err
}

func (c call) missing() error {
	store, ids, err := c.storeAndIDs()
	if err != nil {
		return err
	}
	return c.sendIDs(store.Missing(c.ctx, ids))
}

func (c call) list() error { return c.sendIDs(c.server.List(c.ctx, c.bucket)) }

func (c call) get() error {
	store, ids, err := c.storeAndIDs()
	if err != nil {
		return err
	}
	return store.Get(c.ctx, ids, func(b blob.Blob) error { return c.send(b.Data) })
}

func (c call) put() error {
	store, err := c.store()
	if err != nil {
		return err
	}
	blobs, sizes, total, err := c.readPutHeader()
	if err != nil {
		return err
	}
	buffer, err := blob.BorrowWithin(c.ctx, total)
	if err != nil {
		return err
	}
	defer buffer.Return()
	rest := buffer.Bytes
	for i, size := range sizes {
		blobs[i].Data = rest[:size]
		rest = rest[size:]
	}
	if _, err := io.ReadFull(c.stream, buffer.Bytes); err != nil {
		return fmt.Errorf("receive the files: %w", err)
	}
	for _, b := range blobs {
		if err := b.Check(); err != nil {
			return invalid("%v", err)
		}
	}
	return store.Put(blob.WithBudget(c.ctx, nil), blobs)
}

// readPutHeader returns the blobs of a put, as yet without their data.
func (c call) readPutHeader() (blobs []blob.Blob, sizes []int, total int, _ error) {
	tooMuch := func() error {
		return invalid("a request holds up to %d blobs, with %d bytes in all", blob.BatchSize, blob.MaxSize)
	}
	var count uint32
	if err := binary.Read(c.stream, binary.BigEndian, &count); err != nil {
		return nil, nil, 0, err
	} else if count > blob.BatchSize {
		return nil, nil, 0, tooMuch()
	}
	header := make([]byte, int(count)*putEntryBytes)
	if _, err := io.ReadFull(c.stream, header); err != nil {
		return nil, nil, 0, err
	}
	for entry := range slices.Chunk(header, putEntryBytes) {
		size := binary.BigEndian.Uint32(entry[idBytes:])
		if size > uint32(blob.MaxSize-total) {
			return nil, nil, 0, tooMuch()
		}
		blobs = append(blobs, blob.Blob{ID: blob.ID(entry)})
		sizes = append(sizes, int(size))
		total += int(size)
	}
	return blobs, sizes, total, nil
}

func (c call) outputs() error {
	var job uint64
	if err := binary.Read(c.stream, binary.BigEndian, &job); err != nil {
		return err
	}
	trees, err := c.server.JobOutputs(c.ctx, job)
	for batch := range slices.Chunk(trees, blob.BatchSize) {
		var data []byte
		for _, slot := range batch {
			data = append(binary.BigEndian.AppendUint64(data, slot.Slot), slot.Tree[:]...)
		}
		if err == nil {
			err = c.send(data)
		}
	}
	return err
}
