package engine

import (
	"context"
	"fmt"
	"io"
	"net/url"
)

// Attach connects to the input of a container, and to its output too if it has a terminal. The context bounds only
// that.
func (c *Client) Attach(ctx context.Context, id string, terminal bool) (*Attachment, error) {
	query := url.Values{"stream": {"1"}, "stdin": {"1"}}
	if terminal {
		query.Set("stdout", "1")
		query.Set("stderr", "1")
	}
	return c.upgrade(ctx, post("/containers/"+id+"/attach", query, nil), terminal)
}

// AttachOutput connects to the output of a container that has no terminal. The context bounds only that.
func (c *Client) AttachOutput(ctx context.Context, id string) (*Attachment, error) {
	query := url.Values{"stream": {"1"}, "stdout": {"1"}, "stderr": {"1"}}
	return c.upgrade(ctx, post("/containers/"+id+"/attach", query, nil), false)
}

// Output returns what comes from a terminal.
func (a *Attachment) Output() io.Reader { return a.output }

// Resize sets the size of a container's terminal.
func (c *Client) Resize(ctx context.Context, id string, columns, rows uint16) error {
	size := url.Values{"w": {fmt.Sprint(columns)}, "h": {fmt.Sprint(rows)}}
	return c.do(ctx, post("/containers/"+id+"/resize", size, nil), nil)
}
