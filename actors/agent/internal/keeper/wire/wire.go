// Package wire is the protocol between a keeper and its client: the messages, their framing, and the socket that
// carries them. It also has the records of the keeper's state file.
package wire

import (
	"bufio"
	"bytes"
	"net"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/internal/host"
)

const (
	// Version rises only with a change that the other side could not ignore.
	Version = 3
	// Revision rises when a keeper learns something that an older one would ignore. Revision 1 added mounts, the
	// timeout of an exec, the caveat, and removing files without entering mount points. Revision 2 added the
	// output of jobs that is kept whole, attachments, seats, and the wait for what a job's command leaves running.
	Revision = 2
	// FirstConn is the descriptor on which a new keeper finds its connection to the client that started it.
	FirstConn = 3
	// ListVariable gives a new keeper the path of the list of keepers, if there is one.
	ListVariable = "TROUPE_KEEPER_LIST"
	// MaxText bounds a reason, and any other text that is sent as a string.
	MaxText = 300

	maxGreeting = 64 << 10
)

// Conn carries messages. One goroutine may read while another writes.
type Conn struct {
	net.Conn
	in  *bufio.Reader
	out *bufio.Writer
}

// NewConn frames a connection.
func NewConn(conn net.Conn) *Conn {
	return &Conn{Conn: conn, in: bufio.NewReader(conn), out: bufio.NewWriter(conn)}
}

// Queue writes a message, which may stay buffered until the next Send.
func (c *Conn) Queue(m proto.Message) error {
	_, err := protodelim.MarshalTo(c.out, m)
	return err
}

// Send writes a message at once.
func (c *Conn) Send(m proto.Message) error {
	if err := c.Queue(m); err != nil {
		return err
	}
	return c.out.Flush()
}

// ReceiveGreeting reads the first message, from a peer that may not speak this protocol at all.
func (c *Conn) ReceiveGreeting(m proto.Message, deadline time.Time) error {
	_ = c.SetReadDeadline(deadline) // the read fails if this does
	err := protodelim.UnmarshalOptions{MaxSize: maxGreeting}.UnmarshalFrom(c.in, m)
	_ = c.SetReadDeadline(time.Time{})
	return err
}

// Receive reads a later message. Its size has no limit, since dropping a peer can cost its tasks.
func (c *Conn) Receive(m proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: -1}.UnmarshalFrom(c.in, m)
}

// Alive reports whether the process still runs.
func (p *Process) Alive() bool { return host.Alive(int(p.GetPid()), p.GetStart()) }

// Bytes converts arguments, variables or paths for a message. They are bytes there, since they need not be UTF-8.
func Bytes(texts []string) [][]byte {
	return cutLike[[]byte]([]byte(strings.Join(texts, "")), texts)
}

// Strings is the inverse of Bytes.
func Strings(texts [][]byte) []string {
	return cutLike[string](string(bytes.Join(texts, nil)), texts)
}

// cutLike cuts whole into parts of the same lengths as texts. They share its memory, so that a launch with a hundred
// variables makes two allocations and not a hundred. Nothing may be appended to a part.
func cutLike[To, From string | []byte](whole To, texts []From) []To {
	parts := make([]To, len(texts))
	for i, text := range texts {
		parts[i], whole = whole[:len(text)], whole[len(text):]
	}
	return parts
}

// Text makes any bytes fit for a string field and a terminal: one line of valid UTF-8, cut to about limit bytes.
func Text(s string, limit int) string {
	s = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
	if len(s) <= limit {
		return s
	}
	for !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit] + "…"
}
