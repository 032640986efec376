//go:build system

// Package browser drives headless Chromium over its debugging pipe, which opens no port.
package browser

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/troupe/troupe/test/internal/program"
)

// Browser is a Chromium with an empty profile and one tab. It is for one goroutine.
type Browser struct {
	t        *testing.T
	commands *os.File
	replies  *os.File
	reader   *bufio.Reader
	serial   int
	session  string
}

type params = map[string]any

// Launch starts the program that CHROMIUM names, or else chromium. It can resolve no name but localhost.
// The test fails if a page throws an exception.
func Launch(t *testing.T, command func(name string, args ...string) *program.Process) *Browser {
	profile, err := os.MkdirTemp("", "chromium")
	theirCommands, commands, commandsErr := os.Pipe()
	replies, theirReplies, repliesErr := os.Pipe()
	if err := errors.Join(err, commandsErr, repliesErr); err != nil {
		t.Fatal(err)
	}
	args := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + profile, "--window-size=1280,900",
		"--disable-gpu", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
		"--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	process := command(cmp.Or(os.Getenv("CHROMIUM"), "chromium"), args...)
	process.Cmd.Env = append(os.Environ(), "HOME="+profile, "TMPDIR="+profile)
	process.Cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	process.Start()
	theirCommands.Close()
	theirReplies.Close()
	t.Cleanup(func() {
		// It exits when its pipe is closed.
		commands.Close()
		replies.Close()
		process.Wait()
		_ = os.RemoveAll(profile)
	})

	b := &Browser{t: t, commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	var tab struct{ TargetID, SessionID string }
	b.must("Target.createTarget", params{"url": "about:blank"}, &tab)
	b.must("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	b.must("Runtime.enable", nil, nil)
	b.must("Emulation.setFocusEmulationEnabled", params{"enabled": true}, nil)
	return b
}

func (b *Browser) must(method string, given params, result any) {
	b.t.Helper()
	if err := b.call(method, given, result); err != nil {
		b.t.Fatalf("%s: %v", method, err)
	}
}

// call sends a command of the DevTools protocol, and reads until its reply. Each message is JSON and a zero byte.
func (b *Browser) call(method string, given params, result any) error {
	b.serial++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
	}{b.serial, b.session, method, given})
	if err == nil {
		_, err = b.commands.Write(append(command, 0))
	}
	if err = errors.Join(err, b.replies.SetReadDeadline(time.Now().Add(program.Deadline))); err != nil {
		return err
	}
	for {
		text, err := b.reader.ReadBytes(0)
		if err != nil {
			return err
		}
		var message struct {
			ID             int
			Method         string
			Params, Result json.RawMessage
			Error          *struct{ Message string }
		}
		switch err := json.Unmarshal(text[:len(text)-1], &message); {
		case err != nil:
			return err
		case message.Method == "Runtime.exceptionThrown":
			b.t.Errorf("the page threw an exception: %s", message.Params)
		case message.ID != b.serial:
		case message.Error != nil:
			return errors.New(message.Error.Message)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(message.Result, result)
		}
	}
}
