package engine

import "context"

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
	return call[Network](ctx, c, request{path: "/networks/" + name})
}

// CreateNetwork makes a bridge, on a subnet of the engine's choice.
func (c *Client) CreateNetwork(ctx context.Context, name string, labels map[string]string) error {
	network := &Network{Name: name, Labels: labels, CheckDuplicate: true}
	return c.do(ctx, post("/networks/create", nil, network), nil)
}

// RemoveNetwork removes a network, if there is one.
func (c *Client) RemoveNetwork(ctx context.Context, name string) error {
	return c.delete(ctx, "/networks/"+name, nil)
}

// Networks lists those that have a label.
func (c *Client) Networks(ctx context.Context, label, value string) ([]Network, error) {
	return call[[]Network](ctx, c, request{path: "/networks", query: withLabel(label, value)})
}

// Volume is a directory that the engine keeps.
type Volume struct {
	Name   string
	Labels map[string]string
}

// Volumes lists all that the engine has.
func (c *Client) Volumes(ctx context.Context) ([]Volume, error) {
	list, err := call[struct{ Volumes []Volume }](ctx, c, request{path: "/volumes"})
	return list.Volumes, err
}

// FindVolume returns nil if there is such a volume.
func (c *Client) FindVolume(ctx context.Context, name string) error {
	return c.do(ctx, request{path: "/volumes/" + name}, nil)
}

// RemoveVolume deletes a volume with its data, if there is one.
func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	return c.delete(ctx, "/volumes/"+name, nil)
}

// CreateVolume makes an empty volume.
func (c *Client) CreateVolume(ctx context.Context, name string, labels map[string]string) error {
	return c.do(ctx, post("/volumes/create", nil, &Volume{name, labels}), nil)
}
