package forward

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// lastWords is how long one direction of a connection goes on after the other has broken.
const lastWords = 250 * time.Millisecond

// accept serves each connection that the listener admits and the room holds, until the listener is closed.
func (f *Forwarder) accept(listener net.Listener, r *room, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Out of files, most likely.
			time.Sleep(lastPause)
		case !f.enter(r):
			reset(conn)
		default:
			f.workers.Go(func() {
				defer r.exit()
				defer conn.Close()
				defer context.AfterFunc(f.life, func() { reset(conn) })()
				serve(conn)
			})
		}
	}
}

func (f *Forwarder) forwardTCP(client net.Conn, port socket, turn *turns) {
	p, err := f.connect(port, turn)
	if err != nil {
		reset(client)
		return
	}
	f.join(client, p)
}

// join copies both ways until both have ended, and closes the path. An end that is clean is passed on
// as one, and any other as a reset, so that half of an answer never passes for the whole.
func (f *Forwarder) join(client net.Conn, p *path) {
	defer p.Close()
	defer context.AfterFunc(f.life, func() { reset(p.Conn) })()
	asked := make(chan bool, 1)
	go func() { asked <- pour(p.Conn, client) }()
	if !pour(client, p.Conn) {
		reset(client)
	}
	if !<-asked {
		reset(p.Conn)
	}
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// pour copies one way, and reports whether that ended cleanly.
func pour(to, from net.Conn) bool {
	var err error
	_, plainTo := to.(*net.TCPConn)
	if _, plainFrom := from.(*net.TCPConn); plainTo && plainFrom {
		// On Linux the bytes stay in the kernel.
		_, err = io.Copy(to, from)
	} else {
		err = copyBytes(to, from)
	}
	if err != nil {
		_ = to.SetReadDeadline(time.Now().Add(lastWords))
		return false
	}
	// If this fails the other end has gone, and the other direction finds that out.
	_ = to.(interface{ CloseWrite() error }).CloseWrite()
	return true
}

// copyBytes holds a large buffer only while there is much to copy, since most connections are idle.
func copyBytes(to io.Writer, from io.Reader) error {
	small := make([]byte, 2<<10)
	var large *[64 << 10]byte
	for buffer := small; ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, failed := to.Write(buffer[:n]); failed != nil {
				return failed
			}
		}
		switch {
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		case n >= len(small) && large == nil:
			large = buffers.Get().(*[64 << 10]byte)
			buffer = large[:]
		case n < len(small) && large != nil:
			buffers.Put(large)
			buffer, large = small, nil
		}
	}
}

// reset closes a connection so that its other end sees an error.
func reset(conn net.Conn) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	if plain, ok := conn.(*net.TCPConn); ok {
		_ = plain.SetLinger(0)
	}
	_ = conn.Close()
}
