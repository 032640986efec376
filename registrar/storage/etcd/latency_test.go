package etcd

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

// delayed holds up each write.
type delayed struct {
	io.Writer
	delay time.Duration
}

func (d delayed) Write(data []byte) (int, error) {
	<-time.After(d.delay)
	return d.Writer.Write(data)
}

// distant gives a member a peer address from which its answers come late.
func distant(t *testing.T, peer *Peer, delay time.Duration) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	succeed(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	peer.Advertise = listener.Addr().String()
	carry := func(to io.Writer, from, other net.Conn) {
		_, _ = io.Copy(to, from)
		_ = other.Close()
	}
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			out, err := net.Dial("tcp", peer.Listen)
			if err != nil {
				_ = in.Close()
				continue
			}
			go carry(out, in, out)
			go carry(delayed{in, delay}, out, in)
		}
	}()
}

func TestAMemberWarnsOfAnotherThatIsTooFarForItsElectionTimeout(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	far, near := c.config("far"), c.config("near")
	distant(t, far.Peer, 120*time.Millisecond)
	far.ElectionTimeout, near.ElectionTimeout = time.Second, time.Second
	joined := c.join(start(t, far), near)
	if got := joined.member.server.Cfg.ElectionTimeout(); got != time.Second {
		t.Errorf("etcd's election timeout is %s", got)
	}
	eventually(t, "the near member warns", func() bool { return strings.Contains(c.log.String(), "server=far") })
	log := c.log.String()
	if !strings.Contains(log, "too high for the election timeout") || strings.Contains(log, "server=near") {
		t.Error("the warning is missing, or names a member that is near")
	}
}
