package engine

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// maxFrame is far more than the 16 to 32 KiB at which engines cut output.
const maxFrame = 4 << 20

// readFrames calls visit with each piece of a container's two streams, in a buffer that it uses again.
func readFrames(from io.Reader, visit func(stderr bool, data []byte) error) error {
	const stderr, fromEngine = 2, 3
	var header [8]byte
	var data []byte
	for {
		if _, err := io.ReadFull(from, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint32(header[4:]))
		if size > maxFrame {
			return &Error{http.StatusBadGateway, "the engine's stream of output is malformed"}
		}
		data = slices.Grow(data[:0], size)[:size]
		if _, err := io.ReadFull(from, data); err != nil {
			return err
		}
		if header[0] == fromEngine {
			return &Error{http.StatusInternalServerError, string(bytes.TrimSpace(data))}
		}
		if err := visit(header[0] == stderr, data); err != nil {
			return err
		}
	}
}

func timestamp(at time.Time) string { return fmt.Sprintf("%d.%09d", at.Unix(), at.Nanosecond()) }

// LogVisitor takes a piece of output, in a buffer that is used again.
type LogVisitor func(stderr bool, at time.Time, text []byte)

// Logs calls visit with what a container has written since a time, which may be zero. If it follows,
// it returns when the container ends.
func (c *Client) Logs(ctx context.Context, id string, since time.Time, follow bool, visit LogVisitor) error {
	query := url.Values{"stdout": {"1"}, "stderr": {"1"}, "timestamps": {"1"}, "follow": {strconv.FormatBool(follow)}}
	if since.Unix() > 0 {
		query.Set("since", timestamp(since))
	}
	return c.stream(ctx, request{path: "/containers/" + id + "/logs", query: query}, func(r *http.Response) error {
		return readFrames(bufio.NewReader(r.Body), func(stderr bool, data []byte) error {
			stamp, text, _ := bytes.Cut(data, []byte(" "))
			at, err := time.Parse(time.RFC3339Nano, string(stamp))
			if err != nil {
				return &Error{http.StatusBadGateway, "the engine gave output without its time"}
			}
			visit(stderr, at, text)
			return nil
		})
	})
}

// DropsLineFeeds reports whether Logs leaves out the line feed of a line that comes in several pieces. Docker's "local"
// log did so before version 23.
func (c *Client) DropsLineFeeds() bool { return !c.Podman() && c.minor.Load() < 42 }

// Exec is a command to run in a container.
type Exec struct {
	Cmd, Env                                     []string
	Tty, AttachStdin, AttachStdout, AttachStderr bool
}

// ExecState is what has become of an Exec.
type ExecState struct {
	Running  bool
	ExitCode int
	// Pid is as the engine sees it.
	Pid int
}

// CreateExec returns the ID of a command that has yet to start.
func (c *Client) CreateExec(ctx context.Context, container string, exec *Exec) (string, error) {
	created, err := call[ContainerSummary](ctx, c, post("/containers/"+container+"/exec", nil, exec))
	return created.ID, err
}

// InspectExec describes a command.
func (c *Client) InspectExec(ctx context.Context, id string) (ExecState, error) {
	return call[ExecState](ctx, c, request{path: "/exec/" + id + "/json"})
}

// ResizeExec sets the size of a command's terminal.
func (c *Client) ResizeExec(ctx context.Context, id string, columns, rows uint16) error {
	size := url.Values{"w": {fmt.Sprint(columns)}, "h": {fmt.Sprint(rows)}}
	return c.do(ctx, post("/exec/"+id+"/resize", size, nil), nil)
}

// Attachment is the connection to a command. Writing to it gives the command input.
type Attachment struct {
	*net.UnixConn
	output   *bufio.Reader
	terminal bool
}

// StartExec starts a command. The context bounds only that.
func (c *Client) StartExec(ctx context.Context, id string, terminal bool) (*Attachment, error) {
	return c.upgrade(ctx, post("/exec/"+id+"/start", nil, struct{ Tty bool }{terminal}), terminal)
}

// upgrade makes a request whose connection goes on to carry a process's streams.
func (c *Client) upgrade(ctx context.Context, r request, terminal bool) (*Attachment, error) {
	r.header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}}
	request, err := c.build(ctx, r)
	if err != nil {
		return nil, err
	}
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	a := &Attachment{UnixConn: conn.(*net.UnixConn), output: bufio.NewReader(conn), terminal: terminal}
	if err = request.Write(conn); err == nil {
		var response *http.Response
		//nolint:bodyclose // The rest of the connection is the attachment, which is closed instead.
		if response, err = http.ReadResponse(a.output, request); err == nil {
			err = refusalIn(response)
		}
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return a, nil
}

// CopyOutput returns when the command's output ends.
func (a *Attachment) CopyOutput(stdout, stderr io.Writer) error {
	if a.terminal {
		_, err := io.Copy(stdout, a.output)
		return err
	}
	return readFrames(a.output, func(isStderr bool, data []byte) (err error) {
		if isStderr {
			_, err = stderr.Write(data)
		} else {
			_, err = stdout.Write(data)
		}
		return err
	})
}
