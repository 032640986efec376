package messages

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"github.com/troupe/troupe/internal/syntax"
)

const maxLabels = 256

// EffectiveLabels returns the agent's labels as an admin has changed them.
func (n *Node) EffectiveLabels() map[string]string {
	labels := make(map[string]string, len(n.GetLabels())+len(n.GetSetLabels()))
	maps.Copy(labels, n.GetLabels())
	maps.Copy(labels, n.GetSetLabels())
	for _, name := range n.GetUnsetLabels() {
		delete(labels, name)
	}
	return labels
}

// Validate checks what an agent says of itself.
func (h *Hello) Validate() error {
	if err := ValidateName(h.GetName()); err != nil {
		return fmt.Errorf("the node's name: %w", err)
	}
	if problem := h.Resources.validate(); problem != nil {
		return fmt.Errorf("the node's %w", problem)
	}
	for _, millis := range h.Resources.GetDeviceMillis() {
		if millis%WholeDevice != 0 {
			return errors.New("a node has a whole number of each kind of device")
		}
	}
	if len(h.Address) > maxRecordBytes {
		return fmt.Errorf("the node's address has at most %d bytes", maxRecordBytes)
	}
	return cmp.Or(validateLabels(h.Labels), (&Drivers{Drivers: h.Drivers}).Validate())
}

func validateLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return fmt.Errorf("a node has at most %d labels", maxLabels)
	}
	for _, name := range sortedKeys(labels) {
		if name == "" || len(name)+len(labels[name]) > maxRecordBytes || syntax.NotText(name+labels[name]) {
			return fmt.Errorf("label %.40q: a label is a name and a value, of at most %d bytes of text together", name, maxRecordBytes)
		}
	}
	return nil
}

// Validate checks all that can be checked without a cluster.
func (r *ChangeNodeRequest) Validate() error {
	if _, known := NodeVerb_name[int32(r.GetVerb())]; !known || r.GetVerb() == NodeVerb_NODE_VERB_UNSPECIFIED {
		return errors.New("the request has no known verb")
	}
	if problem := validateDuration("deadline", r.Deadline); problem != nil {
		return problem
	}
	if len(r.UnsetLabels) > maxLabels {
		return fmt.Errorf("a node has at most %d labels", maxLabels)
	}
	return cmp.Or(validateRequestID(r.RequestId), ValidateName(r.Name), validateLabels(r.SetLabels))
}

// Validate checks all that can be checked without a cluster.
func (r *AdmitNodeRequest) Validate() error {
	if r.GetKey() == "" || len(r.Key) > maxRecordBytes {
		return errors.New("an agent needs a key")
	}
	return ValidateName(r.Name)
}

// Validate checks all that can be checked without a cluster.
func (r *RegisterServerRequest) Validate() error {
	server := r.GetServer()
	if server.GetKey() == "" || server.Address == "" || len(server.Key+server.Address+server.PeerAddress) > maxRecordBytes {
		return errors.New("a server needs a key and an address")
	}
	return ValidateName(server.Name)
}

// AdminTokenID returns the ID of the token that the server with a key makes for its own admin.
func AdminTokenID(serverKey string) string { return fmt.Sprintf("admin-%.12s", serverKey) }

// Validate checks all that can be checked without a cluster.
func (r *RemoveServerRequest) Validate() error {
	return cmp.Or(validateRequestID(r.GetRequestId()), ValidateName(r.GetName()))
}

// Validate checks all that can be checked without a cluster.
func (r *RevokeTokenRequest) Validate() error { return validateRequestID(r.GetRequestId()) }

func validateRequestID(id string) error {
	if len(id) > syntax.MaxNameLength {
		return fmt.Errorf("a request ID has at most %d bytes", syntax.MaxNameLength)
	}
	return nil
}
