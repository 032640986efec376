// Package ui serves the dashboard on a loopback port, and passes its calls on with the user's credential.
//
// Every site in the user's browser, and every user of the machine, can reach that port. So a call needs
// the session's token, which the page gets in exchange for a code that works once.
package ui

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// Serve serves until the context ends. Port zero is any that is free.
func Serve(ctx context.Context, client *api.Client, out *console.Console, port uint16, open bool) error {
	if _, err := client.ListServers(ctx, &messages.ListServersRequest{Stale: true, SkipLiveness: true}); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
	if err != nil {
		return fmt.Errorf("%w; choose another --port, or leave it out", err)
	}
	defer listener.Close()
	link := func(code string) string { return "http://" + listener.Addr().String() + "/#code=" + code }

	session := newSession()
	var printLink func()
	printLink = func() {
		out.Out.Linef("%s", link(session.issueCode(func() {
			out.Err.Linef("That link has been used. This one signs another browser in:")
			printLink()
		})))
	}
	out.Err.Linef("Serving the dashboard until Ctrl-C. This link signs one browser in:")
	printLink()
	if open {
		opening, opened := context.WithTimeout(ctx, openingTime)
		code := session.issueCode(opened)
		var opener sync.WaitGroup
		defer opener.Wait()
		defer opened()
		opener.Go(func() {
			defer session.takeCode(code)
			if err := openBrowser(opening, link(code)); err != nil {
				out.Err.Linef("No browser was opened (%v), so open the link yourself.", err)
			}
		})
	}

	server := &http.Server{
		Handler: session.handler(newProxy(client)), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// openingTime is how long a browser has to use the link that it was started with.
const openingTime = 5 * time.Minute

// openBrowser has a browser open a link. Command lines are public, so the link goes in a file that only
// the user can read, which is removed when the context ends.
func openBrowser(ctx context.Context, link string) error {
	opener := findOpener()
	if len(opener) == 0 {
		return errors.New("there is no display")
	}
	dir, err := os.MkdirTemp("", "troupe-ui-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	file, err := filepath.Abs(filepath.Join(dir, "open.html"))
	if err != nil {
		return err
	}
	page := fmt.Sprintf(`<!doctype html><meta http-equiv="refresh" content="0;url=%s"><title>Troupe</title>`+
		`<a href="%[1]s">Open the dashboard</a>`, link)
	if err := os.WriteFile(file, []byte(page), 0o600); err != nil {
		return err
	}

	command := exec.Command(opener[0], append(opener[1:], (&url.URL{Scheme: "file", Path: file}).String())...)
	// The command may be the browser itself, which Ctrl-C is not meant for.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := command.Start(); err != nil {
		return err
	}
	failed := make(chan error, 1)
	go func() {
		if err := command.Wait(); err != nil {
			failed <- fmt.Errorf("%s: %w", opener[0], err)
		}
	}()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

func findOpener() []string {
	switch chosen := strings.Fields(os.Getenv("BROWSER")); {
	case len(chosen) > 0:
		return chosen
	case runtime.GOOS == "darwin":
		return []string{"open"}
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		return []string{"xdg-open"}
	}
	return nil
}
