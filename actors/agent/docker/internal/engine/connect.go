package engine

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"github.com/troupe/troupe/internal/plumbing"
)

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	sockets := c.sockets
	if chosen := c.chosen.Load(); chosen != nil {
		sockets = []string{*chosen}
	}
	var denied, dead error
	for _, socket := range sockets {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		switch {
		case err == nil:
			c.chosen.CompareAndSwap(nil, &socket)
			return conn, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, os.ErrPermission):
			denied = cmp.Or(denied, deniedAt(socket))
		case errors.Is(err, syscall.ECONNREFUSED):
			dead = cmp.Or(dead, fmt.Errorf("%s exists, but nothing listens there: start the engine", socket))
		case errors.Is(err, syscall.EAGAIN):
			dead = cmp.Or(dead, fmt.Errorf("the engine at %s takes no connections: it may be frozen", socket))
		}
	}
	return nil, cmp.Or(denied, dead, errors.New(plumbing.NoEngine+strings.Join(sockets, " or ")))
}

// deniedAt returns the error for a socket that the agent may not open, which says how to allow it.
func deniedAt(socket string) error {
	name := strconv.Itoa(os.Getuid())
	if own, err := user.LookupId(name); err == nil {
		name = own.Username
	}
	remedy := "let one of its groups open the socket and its directory"
	if file, err := os.Stat(socket); err == nil && file.Mode()&0o020 != 0 {
		gid := file.Sys().(*syscall.Stat_t).Gid
		if group, err := user.LookupGroupId(fmt.Sprint(gid)); err == nil && gid != 0 {
			remedy = fmt.Sprintf("run `usermod -aG %s %s`", group.Name, name)
		}
	}
	return fmt.Errorf("the agent's user %s may not open %s: %s, and restart the agent", name, socket, remedy)
}

// Ping checks that the engine answers, and agrees on a version of the API. It returns a name for this run of
// the engine, which differs after a restart.
func (c *Client) Ping(ctx context.Context) (run string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := c.dial(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// A socket that systemd holds outlasts the engine, so it takes the process that answers to tell a restart.
	const ping = "GET /_ping HTTP/1.1\r\nHost: engine\r\nConnection: close\r\n\r\n"
	first, pid, err := exchange(conn.(*net.UnixConn), ping)
	if err != nil {
		return "", err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.MultiReader(bytes.NewReader(first), conn)), nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if err := refusalIn(response); err != nil {
		return "", err
	}
	version := response.Header.Get("Api-Version")
	minor, err := strconv.ParseInt(strings.TrimPrefix(version, "1."), 10, 32)
	if err != nil || minor < oldestAPI {
		return "", fmt.Errorf("the engine has version %.20q of the API, and 1.%d is the least that will do",
			version, oldestAPI)
	}
	c.podman.Store(response.Header.Get("Libpod-Api-Version"))
	c.minor.Store(int32(min(minor, newestAPI)))
	socket, err := os.Stat(*c.chosen.Load())
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%d@%d", pid, socket.ModTime().UnixNano()), nil
}
