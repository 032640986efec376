package blobhttp

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/messages"
)

// silenceTimeout is how long a server may send nothing.
const silenceTimeout = 10 * aliveInterval

var (
	errSilent = fmt.Errorf("it has been silent for %v", silenceTimeout)
	// ErrUnsupported is wrapped by the error of a server that knows nothing of blobs.
	ErrUnsupported = errors.New("it is of an earlier release, which stores no files: upgrade it")
)

// callerError is an error of the function that takes a call's data. It ends the call.
type callerError struct{ error }

// exchange makes one call of one server, and passes the data of each frame to receive.
func (c *Client) exchange(ctx context.Context, address, call string, body [][]byte, receive func([]byte) error) error {
	attempt, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(silenceTimeout, func() { cancel(errSilent) })
	defer watchdog.Stop()

	content := blob.NewReader(body...)
	defer content.Close()
	traced := httptrace.WithClientTrace(attempt, &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { gathererOf(got.Conn).expect(content.Size()) },
	})
	request, err := http.NewRequestWithContext(traced, http.MethodPost, "https://"+address+Prefix+call, content)
	if err != nil {
		return err
	}
	request.ContentLength = content.Size()
	if request.ContentLength == 0 {
		request.Body = http.NoBody
	}
	if c.config.Token != "" {
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(c.config.Token))
	}
	if c.bucket != "" {
		request.Header.Set(bucketHeader, c.bucket)
	}
	response, err := c.transport().RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		err = readResponse(response, watchdog, receive)
	}

	_, refused := errors.AsType[refusal](err)
	_, own := errors.AsType[callerError](err)
	switch {
	case err == nil || refused || own:
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	}
	if operation, ok := errors.AsType[*net.OpError](err); ok {
		err = operation.Err
	}
	err = cmp.Or(context.Cause(attempt), err)
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, io.EOF) {
		// These are not the caller's deadline, nor the end of anything that it reads.
		err = errors.New(err.Error())
	}
	return fmt.Errorf("the server at %s: %w", address, err)
}

func readResponse(response *http.Response, watchdog *time.Timer, receive func([]byte) error) error {
	if response.Header.Get("Content-Type") != contentType {
		if response.StatusCode < http.StatusInternalServerError {
			return ErrUnsupported
		}
		return fmt.Errorf("it answered %s", response.Status)
	}
	frames := bufio.NewReader(watchedReader{response.Body, watchdog})
	for {
		var header [frameHeaderBytes]byte
		if _, err := io.ReadFull(frames, header[:]); err != nil {
			return err
		}
		size := binary.BigEndian.Uint32(header[1:])
		if size > blob.MaxSize {
			return fmt.Errorf("it sent a frame of %d bytes", size)
		}
		if header[0] == frameEnd {
			_, _ = frames.ReadByte() // Reading to the end lets the connection be used again.
			return nil
		}
		if err := readFrame(frames, header[0], int(size), receive); err != nil {
			return err
		}
	}
}

func readFrame(frames io.Reader, kind byte, size int, receive func([]byte) error) error {
	buffer := blob.Borrow(size)
	defer buffer.Return()
	if _, err := io.ReadFull(frames, buffer.Bytes); err != nil {
		return err
	}
	switch kind {
	case frameData:
		return receive(buffer.Bytes)
	case frameFailure:
		failure := &messages.Failure{}
		if err := proto.Unmarshal(buffer.Bytes, failure); err != nil {
			return err
		}
		return refusal{failure}
	}
	return nil
}

// watchedReader runs a timer only during its reads, so that the time that a caller takes over the data does not count.
type watchedReader struct {
	io.Reader
	watchdog *time.Timer
}

func (r watchedReader) Read(buffer []byte) (int, error) {
	r.watchdog.Reset(silenceTimeout)
	defer r.watchdog.Stop()
	return r.Reader.Read(buffer)
}
