package api

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// maxLines is how many a client has to one server. Writes beyond them share its HTTP/2 connection.
	maxLines = 8
	// lineSilence is as long as HTTP/2's pings take to find a server gone.
	lineSilence = pingAfter + pingTimeout
)

var errLineSilent = errors.New("it has gone silent")

// lines takes a client's small writes to one server, once they come often enough to repay a handshake.
type lines struct {
	*server
	// upgrader speaks HTTP/1.1.
	upgrader http.RoundTripper
	// keep is how long an idle line is kept, and how soon after one write the next opens one.
	keep time.Duration

	mutex sync.Mutex
	idle  []*line
	// busy counts the lines that are in use or being opened.
	busy      int
	lastWrite time.Time
	// refused is when the server last would not open one.
	refused time.Time
}

type line struct {
	conn   io.ReadWriteCloser
	reader *bufio.Reader
	// watchdog closes the line when it has been silent or idle for too long, and then sets expired.
	watchdog *time.Timer
	expired  atomic.Bool
}

// Apply goes by a line if it can.
func (s stub) Apply(ctx context.Context, request *messages.ApplyRequest) (*messages.ApplyResponse, error) {
	response, err := s.lines.call(ctx, &plumbing.LineRequest{Kind: &plumbing.LineRequest_Apply{Apply: request}})
	if response == nil && err == nil {
		return s.TroupeServiceClient.Apply(ctx, request)
	}
	return response.GetApply(), err
}

// Act goes by a line if it can.
func (s stub) Act(ctx context.Context, request *messages.ActRequest) (*messages.ActResponse, error) {
	response, err := s.lines.call(ctx, &plumbing.LineRequest{Kind: &plumbing.LineRequest_Act{Act: request}})
	if response == nil && err == nil {
		return s.TroupeServiceClient.Act(ctx, request)
	}
	return response.GetAct(), err
}

// call returns neither a response nor an error if it has sent nothing, and the write is to go by HTTP.
func (all *lines) call(ctx context.Context, request *plumbing.LineRequest) (*plumbing.LineResponse, error) {
	frame, err := frameOf(request)
	if err != nil || len(frame) > maxLineBytes || ctx.Err() != nil {
		return nil, nil
	}
	l, granted := all.take()
	if !granted {
		return nil, nil
	}
	if l == nil {
		l, err = all.open(ctx)
		if l == nil {
			all.giveBack(nil)
			return nil, err
		}
	}
	stop := context.AfterFunc(ctx, l.close)
	response, err := l.exchange(frame)
	if !stop() || err != nil || endsLine(response) {
		l.close()
		l = nil
	}
	all.giveBack(l)
	switch {
	case err != nil:
		return nil, all.lost(ctx, true, err)
	case response.GetFailure() != nil:
		return nil, connectError(response.GetFailure())
	}
	return response, nil
}

// take grants an idle line, or with nil the right to open one.
func (all *lines) take() (_ *line, granted bool) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	now := time.Now()
	often := now.Sub(all.lastWrite) < all.keep
	all.lastWrite = now
	for last := len(all.idle) - 1; last >= 0; last-- {
		l := all.idle[last]
		all.idle[last], all.idle = nil, all.idle[:last]
		if l.watchdog.Stop() {
			all.busy++
			return l, true
		}
	}
	if !often || all.busy >= maxLines || now.Sub(all.refused) < idleTimeout {
		return nil, false
	}
	all.busy++
	return nil, true
}

// giveBack ends what take granted. Nil stands for a line that is gone, which may be with its server: so
// the others go too, and the next write goes by HTTP.
func (all *lines) giveBack(l *line) {
	if l == nil {
		all.closeIdle()
	}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	all.busy--
	if l == nil {
		all.lastWrite = time.Time{}
		return
	}
	l.watchdog.Reset(all.keep)
	all.idle = append(all.idle, l)
}

func (all *lines) closeIdle() {
	all.mutex.Lock()
	idle := all.idle
	all.idle = nil
	all.mutex.Unlock()
	for _, l := range idle {
		l.close()
	}
}

// open returns no line and no error if the server answers, but gives none.
func (all *lines) open(ctx context.Context) (*line, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, all.base+linePath, nil)
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Authorization": {all.authorization}, "Connection": {"Upgrade"}, "Upgrade": {lineProtocol}}
	response, err := all.upgrader.RoundTrip(request)
	if err != nil {
		return nil, all.lost(ctx, false, err)
	}
	conn, upgraded := response.Body.(io.ReadWriteCloser)
	if !upgraded {
		_ = response.Body.Close() // The same write by HTTP will get the reason, if it is one that matters.
		all.mutex.Lock()
		defer all.mutex.Unlock()
		all.refused = time.Now()
		return nil, nil
	}
	l := &line{conn: conn, reader: bufio.NewReader(conn)}
	l.watchdog = time.AfterFunc(lineSilence, func() {
		l.expired.Store(true)
		_ = conn.Close()
	})
	return l, nil
}

func (l *line) exchange(frame []byte) (*plumbing.LineResponse, error) {
	l.watchdog.Reset(lineSilence)
	_, err := l.conn.Write(frame)
	for err == nil {
		response := &plumbing.LineResponse{}
		err = protodelim.UnmarshalFrom(l.reader, response)
		if err == nil && response.Kind != nil {
			return response, nil
		}
		l.watchdog.Reset(lineSilence)
	}
	if l.expired.Load() {
		err = errLineSilent
	}
	return nil, err
}

func (l *line) close() {
	l.watchdog.Stop()
	_ = l.conn.Close() // Nothing is left to be said on it.
}
