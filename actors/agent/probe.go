package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// proxyHangUp is how long a container engine's proxy may take to close a connection that nothing inside takes.
const proxyHangUp = 100 * time.Millisecond

// maxBodyBytes bounds what is read of the answer to an HTTP check that has failed.
const maxBodyBytes = 64 << 10

// errNotRun is wrapped by the error of a check that the agent could not make. It says nothing of the task.
var errNotRun = errors.New("the agent cannot open a connection")

// probe makes one try of a task's health check. Whatever the task says goes to output, and never into the error,
// since it may hold secrets.
type probe func(ctx context.Context, timeout time.Duration, output io.Writer) error

func probeOf(config Config, assign *plumbing.Assign) probe {
	d, task, spec := config.Driver, assign.Task, assign.Revision.GetSpec()
	template := spec.GetTemplate()
	check := template.Health
	address := fmt.Sprint("127.0.0.1:", messages.PortNamed(task.Ports, check.Port))
	var argv []string
	if command := check.GetCommand(); command != nil {
		argv = variablesOf(task, spec, config).command(command)
	}
	return func(ctx context.Context, timeout time.Duration, output io.Writer) error {
		switch probe := check.Probe.(type) {
		case *messages.HealthCheck_Http:
			return probeHTTP(ctx, address, probe.Http, output)
		case *messages.HealthCheck_Tcp:
			return probeTCP(ctx, address, template.Container != nil)
		case *messages.HealthCheck_Command:
			exec := driver.Exec{Argv: argv, Stdout: output, Stderr: output, Timeout: timeout}
			return probeCommand(ctx, d, task.Ref(), exec)
		case *messages.HealthCheck_Actor:
			if checker, able := d.(builtin.HealthChecker); able {
				return checker.Check(ctx, task.Ref())
			}
		}
		return errors.New("this agent cannot make such a check")
	}
}

// probeHTTP follows no redirect, and takes no proxy from the environment.
func probeHTTP(ctx context.Context, address, path string, output io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "troupe-health")
	response, err := (&http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET %s: %w", path, causeOf(err, "the answer is not HTTP"))
	}
	defer response.Body.Close()
	if response.StatusCode < http.StatusBadRequest {
		return nil
	}
	// The last lines of a page are only its closing tags.
	if !strings.HasPrefix(response.Header.Get("Content-Type"), "text/html") {
		_, _ = io.CopyN(output, response.Body, maxBodyBytes)
	}
	return fmt.Errorf("GET %s: status %d", path, response.StatusCode)
}

func probeTCP(ctx context.Context, address string, proxied bool) error {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("its port: %w", causeOf(err, "no connection"))
	}
	defer conn.Close()
	if !proxied {
		return nil
	}
	deadline := time.Now().Add(proxyHangUp) //nolint:forbidigo // This is I/O, outside any actor.
	_ = conn.SetReadDeadline(deadline)
	if _, err := conn.Read(make([]byte, 1)); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return errors.New("its port: nothing in the container takes the connection")
	}
	return nil
}

// shortages are the errors of a machine, or an agent, that has run out of what a connection takes.
var shortages = []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.EADDRNOTAVAIL}

func causeOf(err error, otherwise string) error {
	call, failedCall := errors.AsType[*os.SyscallError](err)
	switch {
	case failedCall && slices.Contains(shortages, call.Err):
		return fmt.Errorf("%w: %w", errNotRun, call.Err)
	case failedCall:
		return call.Err
	case errors.Is(err, io.EOF):
		return errors.New("the connection was closed")
	}
	return errors.New(otherwise)
}

func probeCommand(ctx context.Context, d driver.Driver, task *messages.TaskRef, exec driver.Exec) error {
	execer, able := d.(driver.Execer)
	if !able {
		return errors.New("the node's driver cannot run a command in a task")
	}
	code, err := execer.Exec(ctx, task, exec)
	if err == nil && code != 0 {
		err = fmt.Errorf("its command exited with code %d", code)
	}
	return err
}

const (
	// tailBytes is how much of a check's output is kept, and shownLines and shownBytes bound what a reason has of it.
	tailBytes, shownLines, shownBytes = 4096, 3, 400
	// minSecretPiece is the shortest piece of a secret that is masked. A shorter secret is masked whole.
	minSecretPiece = 8
	mask           = "[secret]"
)

// escapes matches the sequences that colour text or move the cursor.
var escapes = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`)

// outputTail keeps the end of what a check prints. It is safe for concurrent use, since a check has two streams, and
// may still be printing when it is given up.
type outputTail struct {
	mu   sync.Mutex
	data []byte
	// cut is set once something has been dropped.
	cut bool
}

func (o *outputTail) Write(more []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cut = o.cut || len(o.data)+len(more) > tailBytes
	o.data = append(o.data, more[max(len(more)-tailBytes, 0):]...)
	o.data = slices.Delete(o.data, 0, max(len(o.data)-tailBytes, 0))
	return len(more), nil
}

// text returns the last lines as one line of plain text, without the secrets.
func (o *outputTail) text(secrets map[string][]byte) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	data := escapes.ReplaceAll(o.data, nil)
	hidden := secretsIn(data, secrets)
	var masked strings.Builder
	for i, b := range data {
		switch {
		case o.cut && i < minSecretPiece:
			// This may be the end of a secret, and too short to be known for one.
		case !hidden[i]:
			masked.WriteByte(b)
		case i == 0 || !hidden[i-1]:
			masked.WriteString(mask)
		}
	}

	var lines []string
	for line := range strings.Lines(strings.ToValidUTF8(masked.String(), "?")) {
		words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
		if len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	text := strings.Join(lines[max(len(lines)-shownLines, 0):], " | ")
	if len(text) > shownBytes {
		text = "..." + strings.ToValidUTF8(text[len(text)-shownBytes:], "")
	}
	return text
}

// secretsIn marks the bytes of text that belong to a secret. It looks for pieces, since a check may print only one
// line of a secret, or the password in its URL.
func secretsIn(text []byte, secrets map[string][]byte) []bool {
	hidden := make([]bool, len(text))
	for _, secret := range secrets {
		secret = bytes.TrimSpace(secret)
		size := min(len(secret), minSecretPiece)
		if size == 0 {
			continue
		}
		starts := make(map[string][]int)
		for at := 0; at+size <= len(text); at++ {
			piece := string(text[at : at+size])
			starts[piece] = append(starts[piece], at)
		}
		for at := 0; at+size <= len(secret) && len(starts) > 0; at++ {
			piece := string(secret[at : at+size])
			for _, start := range starts[piece] {
				for i := range size {
					hidden[start+i] = true
				}
			}
			delete(starts, piece)
		}
	}
	return hidden
}
