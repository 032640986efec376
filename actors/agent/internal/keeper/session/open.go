package session

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
)

// openTimeout outlasts a keeper that is stopping its tasks, and a new one that is killing orphans.
const openTimeout = 30 * time.Second

var errBusy = errors.New("another keeper holds the directory, and does not answer")

// Open connects to the keeper of a directory, and starts one with command if there is none.
// List is the path of the list of keepers, or is empty.
func Open(dir layout.Dir, command []string, list string, hello *wire.Hello) (*Session, error) {
	o := opener{dir: dir, command: command, list: list, deadline: time.Now().Add(openTimeout), hello: hello}
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		s, err := o.try()
		if err == nil {
			return s, nil
		}
		if !errors.Is(err, errBusy) || time.Now().After(o.deadline) {
			return nil, fmt.Errorf("cannot reach the keeper of %s: %w", dir, err)
		}
		time.Sleep(pause)
	}
}

type opener struct {
	dir      layout.Dir
	command  []string
	list     string
	hello    *wire.Hello
	deadline time.Time
}

func (o opener) try() (*Session, error) {
	conn, err := wire.Dial(o.dir.Socket())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return o.start()
	} else if err != nil {
		return nil, err
	}
	_ = conn.Send(o.hello) // if it fails, so does the welcome
	welcome, err := o.awaitWelcome(conn)
	if err != nil {
		return nil, errBusy // it was exiting
	}
	return accept(conn, welcome, nil)
}

// start runs a keeper that is connected from birth, with the hello already waiting. So there is
// nothing to poll, and no moment at which it could miss the death of this process.
func (o opener) start() (*Session, error) {
	log, err := os.OpenFile(o.dir.KeeperLog(), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	logged, _ := log.Seek(0, io.SeekEnd)
	if logged > layout.MaxKeeperLog && log.Truncate(0) == nil {
		logged = 0
	}
	conn, far, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(o.command[0], slices.Concat(o.command[1:], []string{string(o.dir)})...)
	cmd.Path = host.Program(cmd.Path)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = "/", log, log, []*os.File{far}
	cmd.Env = append(os.Environ(), wire.ListVariable+"="+o.list)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err = conn.Send(o.hello); err == nil {
		err = cmd.Start()
	}
	far.Close()
	if err != nil {
		conn.Close()
		return nil, err
	}
	reaped := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the result is in cmd.ProcessState
		close(reaped)
	}()

	welcome, err := o.awaitWelcome(conn)
	if err == nil {
		return accept(conn, welcome, reaped)
	}
	select {
	case <-reaped:
	case <-time.After(time.Second): // time enough to say why it has hung up
		_ = cmd.Process.Kill()
		<-reaped
	}
	return nil, fmt.Errorf("%s ended (%s) without serving as the keeper%s", o.command[0], cmd.ProcessState, complaint(log, logged))
}

// complaint is the start of what a keeper wrote to its log after an offset.
func complaint(log *os.File, offset int64) string {
	text := make([]byte, 400)
	n, _ := log.ReadAt(text, offset)
	text = bytes.TrimSpace(text[:n])
	if len(text) == 0 {
		return ""
	}
	return ": " + wire.Text(string(text), 300)
}

// awaitWelcome closes the connection if it fails.
func (o opener) awaitWelcome(conn *wire.Conn) (*wire.Welcome, error) {
	welcome := &wire.Welcome{}
	err := conn.SetReadDeadline(o.deadline)
	if err == nil {
		err = errors.Join(conn.ReceiveGreeting(welcome), conn.SetReadDeadline(time.Time{}))
	}
	if err != nil {
		conn.Close()
	}
	return welcome, err
}

func accept(conn *wire.Conn, welcome *wire.Welcome, reaped <-chan struct{}) (*Session, error) {
	if welcome.Version == wire.Version && !welcome.Busy {
		return newSession(conn, welcome, reaped), nil
	}
	conn.Close()
	if welcome.Busy {
		return nil, errBusy
	}
	return nil, fmt.Errorf("it speaks protocol %d and this program %d; run the release that started it, "+
		"or stop its tasks with kill %d", welcome.Version, wire.Version, welcome.Keeper.GetPid())
}
