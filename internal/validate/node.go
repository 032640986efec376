package validate

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

const maxLabels = 256

// Hello checks what an agent says of itself.
func Hello(h *plumbing.Hello) error {
	if err := Name(h.GetName()); err != nil {
		return fmt.Errorf("the node's name: %w", err)
	}
	if problem := validateResources(h.Resources); problem != nil {
		return fmt.Errorf("the node's %w", problem)
	}
	for _, millis := range h.Resources.GetDeviceMillis() {
		if millis%messages.WholeDevice != 0 {
			return errors.New("a node has a whole number of each kind of device")
		}
	}
	if len(h.Address) > maxRecordBytes {
		return fmt.Errorf("the node's address has at most %d bytes", maxRecordBytes)
	}
	return cmp.Or(validateLabels(h.Labels), Drivers(&plumbing.Drivers{Drivers: h.Drivers}))
}

func validateLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return fmt.Errorf("a node has at most %d labels", maxLabels)
	}
	for _, name := range sortedKeys(labels) {
		if name == "" || len(name)+len(labels[name]) > maxRecordBytes || syntax.NotText(name+labels[name]) {
			return fmt.Errorf("label %.40q: a label is a name and a value, of at most %d bytes of text together", name,
				maxRecordBytes)
		}
	}
	return nil
}

// ChangeNodeRequest checks all that can be checked without a cluster.
func ChangeNodeRequest(r *messages.ChangeNodeRequest) error {
	_, known := messages.NodeVerb_name[int32(r.GetVerb())]
	if !known || r.GetVerb() == messages.NodeVerb_NODE_VERB_UNSPECIFIED {
		return errors.New("the request has no known verb")
	}
	if problem := validateDuration("deadline", r.Deadline); problem != nil {
		return problem
	}
	if len(r.UnsetLabels) > maxLabels {
		return fmt.Errorf("a node has at most %d labels", maxLabels)
	}
	return cmp.Or(validateRequestID(r.RequestId), Name(r.Name), validateLabels(r.SetLabels))
}

// AdmitNodeRequest checks all that can be checked without a cluster.
func AdmitNodeRequest(r *plumbing.AdmitNodeRequest) error {
	if r.GetKey() == "" || len(r.Key) > maxRecordBytes {
		return errors.New("an agent needs a key")
	}
	return Name(r.Name)
}

// RegisterServerRequest checks all that can be checked without a cluster.
func RegisterServerRequest(r *plumbing.RegisterServerRequest) error {
	server := r.GetServer()
	if server.GetKey() == "" || server.Address == "" ||
		len(server.Key+server.Address+server.PeerAddress) > maxRecordBytes {
		return errors.New("a server needs a key and an address")
	}
	return Name(server.Name)
}

// RemoveServerRequest checks all that can be checked without a cluster.
func RemoveServerRequest(r *messages.RemoveServerRequest) error {
	return cmp.Or(validateRequestID(r.GetRequestId()), Name(r.GetName()))
}

// RevokeTokenRequest checks all that can be checked without a cluster.
func RevokeTokenRequest(r *messages.RevokeTokenRequest) error {
	return validateRequestID(r.GetRequestId())
}

func validateRequestID(id string) error {
	if len(id) > syntax.MaxNameLength {
		return fmt.Errorf("a request ID has at most %d bytes", syntax.MaxNameLength)
	}
	return nil
}
