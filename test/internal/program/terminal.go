package program

import (
	"io"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"
)

// Terminal is a process as a user at its terminal sees it.
type Terminal struct {
	*Process
	keyboard, terminal *os.File
	screen             Capture
	// firstMode is the terminal's from before the process started.
	firstMode *term.State
}

// OnTerminal gives a process that has yet to start a VT220 of 31 rows and 101 columns, for all its streams.
func OnTerminal(t *testing.T, p *Process) *Terminal {
	keyboard, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		keyboard.Close()
		terminal.Close()
	})
	u := &Terminal{Process: p, keyboard: keyboard, terminal: terminal}
	u.firstMode = u.mode()
	u.resize(31, 101)
	p.Cmd.Env = append(slices.Clone(p.Cmd.Env), "TERM=vt220")
	p.Cmd.Stdin, p.Cmd.Stdout, p.Cmd.Stderr = terminal, terminal, terminal
	p.Cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	go func() { _, _ = io.Copy(&u.screen, keyboard) }() // It ends with the terminal.
	return u
}

func (u *Terminal) must(err error) {
	if err != nil {
		u.fail("%v", err)
	}
}

func (u *Terminal) resize(rows, columns uint16) {
	u.must(pty.Setsize(u.keyboard, &pty.Winsize{Rows: rows, Cols: columns}))
}

func (u *Terminal) mode() *term.State {
	mode, err := term.GetState(int(u.terminal.Fd()))
	u.must(err)
	return mode
}

// Types presses keys.
func (u *Terminal) Types(keys string) *Terminal {
	_, err := u.keyboard.WriteString(keys)
	u.must(err)
	return u
}

// Sees waits for a text on the screen.
func (u *Terminal) Sees(text string) *Terminal {
	fail := func(format string, args ...any) {
		u.fail(format+"; the screen has %q", append(args, u.screen.String())...)
	}
	shown := func() bool { return strings.Contains(u.screen.String(), text) }
	Poll(fail, 10*time.Millisecond, strconv.Quote(text), shown)
	return u
}

// TryShell checks that the process stands for a shell on this terminal, and ends it. Where a command prints a word, the
// word is typed with quotes in it, so that its echo is not taken for the output.
func (u *Terminal) TryShell(prompt string) {
	u.Sees(prompt).Types("echo $TERM; stty size\r").Sees("vt220\r\n31 101\r\n")
	u.resize(40, 120)
	u.Types(`until [ "$(stty size)" = '40 120' ]; do sleep 0.05; done; echo re'sized'` + "\r").Sees("resized")
	// Ctrl-C is for the shell's command, and ends neither the shell nor the process.
	u.Types(`sh -c 'echo a"sleep"; exec sleep 600'` + "\r").Sees("asleep").Types("\x03").Sees("^C")
	u.Types("echo status=$?\r").Sees("status=130")
	u.Types("exit 7\r").Exits(7)
	if !reflect.DeepEqual(u.firstMode, u.mode()) {
		u.fail("the terminal was not put back in its mode")
	}
}
