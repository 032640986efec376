package engine

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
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
	return get[Image](ctx, c, "/images/"+name+"/json", nil)
}

// Pull fetches an image, and calls progress whenever the engine says anything. The credentials may be nil.
func (c *Client) Pull(ctx context.Context, image string, credentials *Credentials, progress func(Progress)) error {
	header := http.Header{}
	if credentials != nil {
		encoded, _ := json.Marshal(credentials) // Text always encodes.
		header.Set("X-Registry-Auth", base64.URLEncoding.EncodeToString(encoded))
	}
	// Without a tag or a digest, the engine would pull every tag.
	if !strings.ContainsAny(image[strings.LastIndexByte(image, '/')+1:], ":@") {
		image += ":latest"
	}
	answer, err := c.open(ctx, http.MethodPost, "/images/create", url.Values{"fromImage": {image}}, nil, header)
	if err != nil {
		return err
	}
	defer answer.Close()

	layers := map[string]layer{}
	for decoder := json.NewDecoder(answer); ; {
		var news pullNews
		switch err := decoder.Decode(&news); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case news.Error+news.ErrorDetail.Message != "":
			return &Error{http.StatusInternalServerError, cmp.Or(news.Error, news.ErrorDetail.Message)}
		}
		news.applyTo(layers)
		progress(sum(layers))
	}
}

type layer struct {
	bytes, total int64
	done         bool
}

type pullNews struct {
	ID, Status, Error string
	ErrorDetail       struct{ Message string }
	ProgressDetail    struct{ Current, Total int64 }
}

func (n *pullNews) applyTo(layers map[string]layer) {
	l := layers[n.ID]
	switch n.Status {
	case "Pulling fs layer", "Waiting":
	case "Downloading":
		l.bytes, l.total = n.ProgressDetail.Current, max(n.ProgressDetail.Total, n.ProgressDetail.Current)
	case "Download complete":
		l.bytes = l.total
	case "Pull complete", "Already exists":
		l.bytes, l.done = l.total, true
	default:
		return
	}
	layers[n.ID] = l
}

func sum(layers map[string]layer) Progress {
	p := Progress{Layers: len(layers)}
	for _, l := range layers {
		p.Bytes, p.Total = p.Bytes+l.bytes, p.Total+l.total
		if l.done {
			p.LayersDone++
		}
	}
	return p
}
