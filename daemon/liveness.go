package daemon

import (
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

const (
	// A server gets probeTime to say that it is ready, and an election timeout, which grows with its distance.
	probeTime = time.Second
	// A server that was found wanting within probeMemory holds nobody up for long again.
	probeMemory = 10 * time.Second
	probePause  = 100 * time.Millisecond
)

// condition is what a probe found.
type condition int

const (
	silent condition = iota
	notReady
	isReady
)

// probe is one round of asking a server's /readyz. The rest is set once done is closed.
type probe struct {
	done  chan struct{}
	found condition
	ended time.Time
}

// liveness probes the other servers when somebody asks, and each only once at a time.
type liveness struct {
	connect sync.Once
	client  *http.Client

	mu sync.Mutex
	// running and finished are by address.
	running, finished map[string]*probe
}

// MarkAlive has the API say which servers are alive: those that are ready or, if none is, those that answer.
// Confirmed says that this server has just read the list with a quorum, and so is ready if that names a leader.
func (s *server) MarkAlive(ctx context.Context, servers []*messages.ServerInfo, confirmed bool) {
	found := make([]condition, len(servers))
	var asking sync.WaitGroup
	for i, other := range servers {
		asking.Go(func() {
			switch {
			case other.Key != s.self.Identity().Key():
				found[i] = s.conditionOf(ctx, other.Address)
			case confirmed && hasLeader(servers), s.ready():
				found[i] = isReady
			default:
				found[i] = notReady
			}
		})
	}
	asking.Wait()
	best := notReady
	for _, one := range found {
		best = max(best, one)
	}
	for i, other := range servers {
		other.Alive = new(found[i] == best)
	}
}

func hasLeader(servers []*messages.ServerInfo) bool {
	return slices.ContainsFunc(servers, (*messages.ServerInfo).GetLeader)
}

func (s *server) conditionOf(ctx context.Context, address string) condition {
	current, last := s.startProbe(address)
	var impatient <-chan time.Time
	if last != nil && last.found != isReady {
		impatient = time.After(s.config.Etcd.electionTimeout() / 2)
	}
	select {
	case <-current.done:
		return current.found
	case <-impatient:
		return last.found
	case <-ctx.Done():
		return silent
	}
}

// startProbe returns the probe of an address that is under way, and the last one if that is recent.
func (s *server) startProbe(address string) (current, last *probe) {
	l := &s.liveness
	l.connect.Do(func() {
		transport := &http.Transport{TLSClientConfig: pki.ClientTLS(s.authority.Fingerprint()), IdleConnTimeout: probeMemory}
		l.client, l.running, l.finished = &http.Client{Transport: transport}, map[string]*probe{}, map[string]*probe{}
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.finished, func(_ string, p *probe) bool { return time.Since(p.ended) > probeMemory })
	if l.running[address] == nil {
		p := &probe{done: make(chan struct{})}
		l.running[address] = p
		go func() {
			ctx, cancel := context.WithTimeout(s.life, probeTime+s.config.Etcd.electionTimeout())
			defer cancel()
			p.found, p.ended = askReady(ctx, l.client, address), time.Now()
			l.mu.Lock()
			defer l.mu.Unlock()
			delete(l.running, address)
			l.finished[address] = p
			close(p.done)
		}()
	}
	return l.running[address], l.finished[address]
}

// askReady asks again after a no, which a busy server may give for a moment.
func askReady(ctx context.Context, client *http.Client, address string) condition {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/readyz", nil)
	if err != nil {
		return silent
	}
	for found := silent; ; found = notReady {
		response, err := client.Do(request)
		if err != nil {
			return found
		}
		_, _ = io.Copy(io.Discard, response.Body) // That frees the connection, and the status says it all.
		_ = response.Body.Close()
		if response.StatusCode == http.StatusOK {
			return isReady
		}
		select {
		case <-time.After(probePause):
		case <-ctx.Done():
		}
	}
}
