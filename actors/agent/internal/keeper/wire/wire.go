// Package wire is the protocol between the process driver and its keeper: the messages, their
// framing, and the socket that carries them.
package wire

import (
	"bufio"
	"net"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"
)

// Version rises only with a change that the other side could not ignore.
const Version = 3

// Revision rises when a keeper learns something that an older one would ignore. Revision 1 added mounts, the
// timeout of an exec, the caveat, and removing files without entering mount points.
const Revision = 1

// FirstConn is the descriptor on which a new keeper finds the driver that started it.
const FirstConn = 3

// ListVariable gives a new keeper the path of the list of keepers, if there is one.
const ListVariable = "TROUPE_KEEPER_LIST"

const maxGreeting = 64 << 10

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

// Queue writes a message, which may stay buffered until Flush.
func (c *Conn) Queue(m proto.Message) error {
	_, err := protodelim.MarshalTo(c.out, m)
	return err
}

// Flush sends what is queued.
func (c *Conn) Flush() error { return c.out.Flush() }

// Send writes a message at once.
func (c *Conn) Send(m proto.Message) error {
	if err := c.Queue(m); err != nil {
		return err
	}
	return c.Flush()
}

// ReceiveGreeting reads the first message, from a peer that may not speak this protocol at all.
func (c *Conn) ReceiveGreeting(m proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: maxGreeting}.UnmarshalFrom(c.in, m)
}

// Receive reads a later message. It has no limit, since dropping a peer can cost its tasks.
func (c *Conn) Receive(m proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: -1}.UnmarshalFrom(c.in, m)
}

// Text makes any bytes fit for a string field and a terminal: one line of valid UTF-8, cut to about
// limit bytes.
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
