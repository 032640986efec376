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
	"strconv"
	"sync"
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
