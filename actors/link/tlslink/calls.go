package tlslink

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/connlimit"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

// Calls to actors go straight to their node, on a port of its own, in the same frames as a link's. The node's first
// frame says whether the caller is let in: it is the word admitted, or else the reason why not.
const (
	callProtocol = "troupe-calls/1"
	admitted     = "admitted"

	admissionTimeout = 10 * time.Second
	// acceptPause follows an Accept that failed, as it does while the process has no file to spare.
	acceptPause = 100 * time.Millisecond
)

// CallDialer is a named.Dialer that proves who it is with the certificate of an agent or a server.
type CallDialer struct{ Member func() (*pki.Member, error) }

// DialNode returns once the node has proved to be that one, and has let the caller in.
func (d CallDialer) DialNode(ctx context.Context, node uint64, address string) (named.Conn, error) {
	if address == "" {
		return nil, errors.New("it takes no calls from other processes: it may be of an older version")
	}
	config := pki.NodeTLS(d.Member, func(found uint64) error {
		if found != node {
			return fmt.Errorf("it is node %d, and not node %d", found, node)
		}
		return nil
	})
	config.NextProtos = []string{callProtocol}
	dialled, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", address, err)
	}
	c := newConn(dialled.(*tls.Conn), named.MaxFrameBytes)
	stop := context.AfterFunc(ctx, c.hangUp)
	verdict, err := readFrame(c.socket, c.maxFrame)
	switch {
	case !stop():
		return nil, fmt.Errorf("%s did not answer: %w", address, ctx.Err())
	case err != nil:
		c.hangUp()
		return nil, fmt.Errorf("%s refused the connection: %w", address, err)
	case string(verdict) != admitted:
		c.hangUp()
		return nil, fmt.Errorf("%s refused the connection: %.500q", address, verdict)
	}
	go c.run()
	return c, nil
}

// CallServer takes the connections of other members' CallDialers.
type CallServer struct {
	// Member is the node's agent.
	Member *pki.Member
	// Check returns nil if the holder of a certificate is still a member of the cluster. It is asked before the caller
	// is let in, and then after each Recheck. A caller that is in stays until Check returns a Failure that is not
	// retryable, so calls go on while there is no leader.
	Check   func(context.Context, pki.Identity) error
	Recheck time.Duration
	Accept  func(named.Conn)
	Log     *guard.RefusalLog
}

// Serve takes over a listener. It returns once ctx has ended, and it has closed the listener and every connection.
func (s *CallServer) Serve(ctx context.Context, listener net.Listener) {
	var connections sync.WaitGroup
	defer connections.Wait()
	limited := connlimit.NewListener(listener, connlimit.DefaultLimits())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		socket, err := limited.Accept()
		switch {
		case err == nil:
			connections.Go(func() { s.serve(ctx, socket) })
		case errors.Is(err, net.ErrClosed):
			return
		default:
			s.Log.Warn("cannot take a connection for calls", "error", err)
			retry.Sleep(ctx, acceptPause)
		}
	}
}

func (s *CallServer) serve(ctx context.Context, raw net.Conn) {
	var who pki.Identity
	config := pki.PeerTLS(func() (*pki.Member, error) { return s.Member, nil }, func(found pki.Identity) error {
		who = found
		return nil
	})
	config.NextProtos = []string{callProtocol}
	config.SessionTicketsDisabled = true
	c := newConn(tls.Server(raw, config), named.MaxFrameBytes)
	defer c.hangUp()

	if err := s.admit(ctx, c, &who); err != nil {
		if ctx.Err() == nil {
			s.Log.Warn("refused a connection for calls", "from", raw.RemoteAddr().String(), "reason", err)
		}
		return
	}
	c.Send([]byte(admitted))
	s.Accept(c)

	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		s.awaitRemoval(ctx, who)
		c.Close()
	})
	c.run()
	cancel()
	watcher.Wait()
}

// admit makes the handshake, which sets who. A caller that has a certificate is told why it is refused.
func (s *CallServer) admit(ctx context.Context, c *conn, who *pki.Identity) error {
	ctx, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	if err := c.socket.HandshakeContext(ctx); err != nil {
		return err
	}
	// A node's certificate is also good for its relay, which speaks another protocol.
	if c.socket.ConnectionState().NegotiatedProtocol != callProtocol {
		return errors.New("it did not ask for " + callProtocol)
	}
	err := s.Check(ctx, *who)
	if err == nil {
		err = connlimit.Of(c.socket).Admit(connlimit.Link)
	}
	if err != nil {
		c.Send([]byte("the caller is not let in: " + err.Error()))
		c.Close()
		c.run()
	}
	return err
}

// awaitRemoval returns when the caller is known to be no member any more, or when ctx ends.
func (s *CallServer) awaitRemoval(ctx context.Context, who pki.Identity) {
	for retry.Sleep(ctx, s.Recheck); ctx.Err() == nil; retry.Sleep(ctx, s.Recheck) {
		if failure, judged := errors.AsType[*messages.Failure](s.Check(ctx, who)); judged && !failure.Retryable() {
			s.Log.Warn("closed a connection for calls", "node", who.Node, "reason", failure)
			return
		}
	}
}
