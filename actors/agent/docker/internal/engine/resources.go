package engine

import (
	"context"
	"net/http"
)

// Network is a bridge.
type Network struct {
	Name   string
	Labels map[string]string
	IPAM   struct {
		Config []struct{ Subnet, Gateway string }
	} `json:",omitzero"`
	// CheckDuplicate keeps an old engine from making two of one name.
	CheckDuplicate bool
}

// Network describes a network.
func (c *Client) Network(ctx context.Context, name string) (Network, error) {
	return get[Network](ctx, c, "/networks/"+name, nil)
}

// CreateNetwork makes a bridge, on a subnet of the engine's choice.
func (c *Client) CreateNetwork(ctx context.Context, name string, labels map[string]string) error {
	_, err := call[none](ctx, c, http.MethodPost, "/networks/create", nil, &Network{Name: name, Labels: labels, CheckDuplicate: true})
	return err
}

// RemoveNetwork removes a network, if there is one.
func (c *Client) RemoveNetwork(ctx context.Context, name string) error {
	if err := c.order(ctx, http.MethodDelete, "/networks/"+name, nil); !Missing(err) {
		return err
	}
	return nil
}

// Networks lists those that have a label.
func (c *Client) Networks(ctx context.Context, label, value string) ([]Network, error) {
	return get[[]Network](ctx, c, "/networks", withLabel(label, value))
}

// Volume is a directory that the engine keeps.
type Volume struct {
	Name   string
	Labels map[string]string
}

// Volumes lists all that the engine has.
func (c *Client) Volumes(ctx context.Context) ([]Volume, error) {
	list, err := get[struct{ Volumes []Volume }](ctx, c, "/volumes", nil)
	return list.Volumes, err
}

// FindVolume returns nil if there is such a volume.
func (c *Client) FindVolume(ctx context.Context, name string) error {
	return c.order(ctx, http.MethodGet, "/volumes/"+name, nil)
}

// RemoveVolume deletes a volume with its data, if there is one.
func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	if err := c.order(ctx, http.MethodDelete, "/volumes/"+name, nil); !Missing(err) {
		return err
	}
	return nil
}

// CreateVolume makes an empty volume.
func (c *Client) CreateVolume(ctx context.Context, name string, labels map[string]string) error {
	_, err := call[none](ctx, c, http.MethodPost, "/volumes/create", nil, &Volume{name, labels})
	return err
}
