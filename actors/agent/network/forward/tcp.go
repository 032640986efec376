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

// lingerTime is how long one direction of a connection goes on after the other has broken.
const lingerTime = 250 * time.Millisecond

// accept serves each connection that is within the limit, until the listener is closed.
func (f *Forwarder) accept(listener net.Listener, limit *connLimit, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Out of files, most likely.
			time.Sleep(connectBackoff.Cap)
			continue
		}
		if ok := limit.acquire(); !ok {
			reset(conn)
			continue
		}
		f.workers.Go(func() {
			defer limit.release()
			defer conn.Close()
			defer context.AfterFunc(f.ctx, func() { reset(conn) })()
			serve(conn)
		})
	}
}

func (f *Forwarder) forwardTCP(listener net.Listener, port socket, limit *connLimit) {
	next := newRoundRobin()
	f.accept(listener, limit, func(client net.Conn) {
		if task, err := f.connect(port, next); err == nil {
			f.join(client, task)
		} else {
			reset(client)
		}
	})
}

// join copies both ways until both have ended, and closes the connection to the task. An end that is clean is passed on
// as one, and any other as a reset, so that half of an answer never passes for the whole.
func (f *Forwarder) join(client net.Conn, task *taskConn) {
	defer task.Close()
	defer context.AfterFunc(f.ctx, func() { reset(task.Conn) })()
	requestErr := make(chan error, 1)
	go func() { requestErr <- copyOneWay(task.Conn, client) }()
	if err := copyOneWay(client, task.Conn); err != nil {
		reset(client)
	}
	if err := <-requestErr; err != nil {
		reset(task.Conn)
	}
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// copyOneWay returns nil if the stream ended cleanly.
func copyOneWay(to, from net.Conn) error {
	var err error
	_, plainTo := to.(*net.TCPConn)
	if _, plainFrom := from.(*net.TCPConn); plainTo && plainFrom {
		// On Linux the bytes stay in the kernel.
		_, err = io.Copy(to, from)
	} else {
		err = copyBytes(to, from)
	}
	if err != nil {
		_ = to.SetReadDeadline(time.Now().Add(lingerTime))
		return err
	}
	// If this fails the other end has gone, and the other direction finds that out.
	_ = to.(interface{ CloseWrite() error }).CloseWrite()
	return nil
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
