package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/messages"
)

// proxyHangUp is how long a container engine's proxy may take to close a connection that nothing inside takes.
const proxyHangUp = 100 * time.Millisecond

// probeOf returns what makes one try of a task's health check. Its errors become reasons, which viewers read, so
// they hold nothing that the task has said.
func probeOf(config Config, assign *messages.Assign) func(context.Context) error {
	d, task, spec := config.Driver, assign.Task, assign.Revision.GetSpec()
	template := spec.GetTemplate()
	check, address := template.Health, ""
	var argv []string
	if command := check.GetCommand(); command != nil {
		argv = argvOf(command.Argv, command.Shell, ownVariables(task, spec, config))
	}
	if at := slices.IndexFunc(task.Ports, func(port *messages.Port) bool { return port.Name == check.Port }); at >= 0 {
		address = net.JoinHostPort("127.0.0.1", strconv.FormatUint(uint64(task.Ports[at].Number), 10))
	}
	return func(ctx context.Context) error {
		switch probe := check.Probe.(type) {
		case *messages.HealthCheck_Http:
			return probeHTTP(ctx, address, probe.Http)
		case *messages.HealthCheck_Tcp:
			return probeTCP(ctx, address, template.Container != nil)
		case *messages.HealthCheck_Command:
			return probeCommand(ctx, d, task.Ref(), argv)
		case *messages.HealthCheck_Actor:
			if checker, able := d.(builtin.Checker); able {
				return checker.Check(ctx, task.Ref())
			}
		}
		return errors.New("this agent cannot make such a check")
	}
}

// probeHTTP follows no redirect, and takes no proxy from the environment.
func probeHTTP(ctx context.Context, address, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "troupe-health")
	response, err := (&http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET %s: %s", path, causeOf(err, "the answer is not HTTP"))
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("GET %s: status %d", path, response.StatusCode)
	}
	return nil
}

func probeTCP(ctx context.Context, address string, proxied bool) error {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("its port: %s", causeOf(err, "no connection"))
	}
	defer conn.Close()
	if proxied && conn.SetReadDeadline(time.Now().Add(proxyHangUp)) == nil { //nolint:forbidigo // This is I/O, outside any actor.
		if _, err := conn.Read(make([]byte, 1)); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return errors.New("its port: nothing in the container takes the connection")
		}
	}
	return nil
}

func causeOf(err error, otherwise string) string {
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		return call.Err.Error()
	}
	if errors.Is(err, io.EOF) {
		return "the connection was closed"
	}
	return otherwise
}

func probeCommand(ctx context.Context, d driver.Driver, task *messages.TaskRef, argv []string) error {
	execer, able := d.(driver.Execer)
	if !able {
		return errors.New("the node's driver cannot run a command in a task")
	}
	code, err := execer.Exec(ctx, task, driver.Exec{Argv: argv})
	if err == nil && code != 0 {
		err = fmt.Errorf("its command exited with code %d", code)
	}
	return err
}
