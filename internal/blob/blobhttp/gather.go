package blobhttp

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/connlimit"
)

// gatherBytes is the most that a gatherer holds back.
const gatherBytes = 256 << 10

// gatherer is a connection beneath TLS that joins the records of a large message. TLS writes each 16 KiB by itself, and
// those system calls cost more than the encryption. Like TLS, its user makes one write at a time.
type gatherer struct {
	net.Conn
	// expected is how many more bytes are sure to be written. Nothing is held back unless it is positive.
	expected atomic.Int64
	// held is nil while nothing is.
	held *blob.Buffer
}

// gathererOf returns the gatherer beneath a connection, or nil.
func gathererOf(conn net.Conn) *gatherer {
	switch conn := conn.(type) {
	case *gatherer:
		return conn
	case *tls.Conn:
		return gathererOf(conn.NetConn())
	case *connlimit.Conn:
		if conn != nil {
			return gathererOf(conn.Conn)
		}
	}
	return nil
}

// expect says that at least so many bytes will be written, without a wait for the other end. Nil does nothing.
func (g *gatherer) expect(bytes int64) {
	if g != nil {
		g.expected.Store(bytes)
	}
}

func (g *gatherer) Write(data []byte) (int, error) {
	more := g.expected.Add(-int64(len(data))) > 0
	if g.held != nil && len(g.held.Bytes)+len(data) > gatherBytes {
		if err := g.flush(); err != nil {
			return 0, err
		}
	}
	if g.held == nil {
		if !more || len(data) > gatherBytes {
			return g.Conn.Write(data)
		}
		g.held = blob.Borrow(gatherBytes)
		g.held.Bytes = g.held.Bytes[:0]
	}
	g.held.Bytes = append(g.held.Bytes, data...)
	if !more {
		if err := g.flush(); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func (g *gatherer) flush() error {
	_, err := g.Conn.Write(g.held.Bytes)
	g.held.Return()
	g.held = nil
	return err
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &gatherer{Conn: conn}, nil
}

type listener struct{ net.Listener }

// NewListener returns a listener whose connections send blobs in fewer system calls. It goes directly beneath a
// [connlimit.Listener], through which the handler finds them.
func NewListener(inner net.Listener) net.Listener { return listener{inner} }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &gatherer{Conn: conn}, nil
}
