package agent

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/kit"
)

// rivalTimeout bounds the connection that looks for another program on a task's port.
const rivalTimeout = time.Second

// portRival keeps another program that holds a task's static port from passing the task's health check.
type portRival struct {
	// port is the one that is checked, if it was in use before the start. Otherwise it is zero.
	port  uint32
	tried bool
	// answers is set if the other program took a connection where the check is made, and until one is refused there.
	answers bool
}

// contestedCheckPort returns the port of a task's health check if that was in use and the task has yet to start.
func (r *record) contestedCheckPort() uint32 {
	check := r.revision.GetSpec().GetTemplate().GetHealth()
	if r.status != nil || check.GetCommand() != nil {
		return 0
	}
	for _, port := range r.task.Ports {
		if port.Name == check.GetPort() && slices.Contains(r.ports.static, port.Number) {
			return port.Number
		}
	}
	return 0
}

// try comes before the task's start. A program that has the port for UDP, or on another address, is no rival.
func (p *portRival) try(c *kit.Context, then func()) {
	address := net.JoinHostPort("127.0.0.1", strconv.FormatUint(uint64(p.port), 10))
	connect := func(ctx context.Context) error { return probeTCP(ctx, address, false) }
	c.Do("rival", rivalTimeout, connect, func(err error) {
		p.tried, p.answers = true, err == nil
		then()
	})
}

// discount turns the result of a check that the other program answered into a failure.
func (p *portRival) discount(err error) error {
	if errors.Is(err, syscall.ECONNREFUSED) {
		p.answers = false
	}
	if !p.answers {
		return err
	}
	return errors.New(describeInUse([]uint32{p.port}))
}
