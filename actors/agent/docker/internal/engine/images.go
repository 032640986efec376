package engine

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"
)

// Credentials let the engine into a registry.
type Credentials struct {
	Username string `json:"username"`
	Password string `json:"password"`
	Server   string `json:"serveraddress"`
}

// Progress is how far a pull has got. The total grows as the engine begins further layers.
type Progress struct {
	Bytes, Total       int64
	LayersDone, Layers int
}

// Image is what an image says of the containers that are made from it.
type Image struct {
	Config struct {
		Cmd     []string
		Volumes map[string]struct{}
		// StopSignal is a name or a number, if the image has one.
		StopSignal string
	}
}

// Image describes an image that the engine has.
func (c *Client) Image(ctx context.Context, name string) (Image, error) {
	return call[Image](ctx, c, request{path: "/images/" + name + "/json"})
}

// Pull fetches an image, and calls progress whenever the engine says anything. The credentials may be nil.
func (c *Client) Pull(ctx context.Context, image string, credentials *Credentials, progress func(Progress)) error {
	// Without a tag or a digest, the engine would pull every tag.
	if !strings.ContainsAny(image[strings.LastIndexByte(image, '/')+1:], ":@") {
		image += ":latest"
	}
	r := post("/images/create", url.Values{"fromImage": {image}}, nil)
	if credentials != nil {
		r.header = http.Header{"X-Registry-Auth": {base64.URLEncoding.EncodeToString(mustMarshal(credentials))}}
	}
	layers := map[string]layer{}
	return streamJSON(ctx, c, r, func(event pullEvent) error {
		if message := cmp.Or(event.Error, event.ErrorDetail.Message); message != "" {
			return &Error{http.StatusInternalServerError, message}
		}
		event.applyTo(layers)
		progress(sum(layers))
		return nil
	})
}

type layer struct {
	bytes, total int64
	done         bool
}

type pullEvent struct {
	ID, Status, Error string
	ErrorDetail       struct{ Message string }
	ProgressDetail    struct{ Current, Total int64 }
}

func (e *pullEvent) applyTo(layers map[string]layer) {
	l := layers[e.ID]
	switch e.Status {
	case "Pulling fs layer", "Waiting":
	case "Downloading":
		l.bytes = e.ProgressDetail.Current
		l.total = max(e.ProgressDetail.Total, l.bytes)
	case "Download complete":
		l.bytes = l.total
	case "Pull complete", "Already exists":
		l.bytes = l.total
		l.done = true
	default:
		return
	}
	layers[e.ID] = l
}

func sum(layers map[string]layer) Progress {
	p := Progress{Layers: len(layers)}
	for _, l := range layers {
		p.Bytes += l.bytes
		p.Total += l.total
		if l.done {
			p.LayersDone++
		}
	}
	return p
}
