package gateway

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// A node's certificate is no administrator's credential. With it a node may read status, drain itself, and manage
// services of the actor kinds that it hosts, so long as those gain it no secret, no file, no port of another node, and
// no other service's room. Whatever is not listed here is refused, so a new field or verb is closed to nodes at first.

// nodeRule returns what a request would do that a node may not, or "".
type nodeRule func(snapshot *registry.Snapshot, node *plumbing.Provider, request proto.Message) string

var (
	nodeApplyFields = []protoreflect.Name{"request_id", "retry", "services", "applied_by", "keep_live_jobs"}
	nodeSpecFields  = []protoreflect.Name{
		"namespace", "name", "mode", "count", "itemised", "concurrency", "max_failures", "priority", "stopped",
		"restart", "after", "placement", "labels", "template", "loaded", "gang", "update", "schedule", "keep",
	}
	nodeTemplateFields = []protoreflect.Name{
		"actor", "env", "resources", "claims", "stop", "timeout", "leased", "ports", "health", "item_format",
		"source_dir", "cpu_assumed", "secret_changes",
	}
	// A rollback is absent, since an earlier revision may be anything.
	nodeVerbs = []messages.Verb{
		messages.Verb_VERB_SCALE, messages.Verb_VERB_START, messages.Verb_VERB_STOP, messages.Verb_VERB_RESTART,
		messages.Verb_VERB_REMOVE, messages.Verb_VERB_ADD_ITEMS, messages.Verb_VERB_REMOVE_ITEMS,
	}
)

// forNodes lets a node make those requests of a method that the rule allows.
func (m *Method) forNodes(rule nodeRule) *Method {
	m.nodeRule = rule
	return m
}

// status lets a node read with a method, except what restrict keeps for administrators.
func (m *Method) status() *Method {
	return m.forNodes(func(_ *registry.Snapshot, _ *plumbing.Provider, request proto.Message) string {
		if m.adminAction == nil {
			return ""
		}
		return m.adminAction(request)
	})
}

// authorize returns nil if the caller's token allows the request, or else the rights of its node do.
func (g *gateway) authorize(method *Method, caller *plumbing.Caller, request proto.Message) *messages.Failure {
	failure := method.Authorize(caller, request)
	if failure == nil || caller.Node == 0 || method.nodeRule == nil {
		return failure
	}
	snapshot := g.Registry.Snapshot()
	if action := method.nodeRule(snapshot, snapshot.Provider(caller.Node), request); action != "" {
		return caller.Forbidden(action, messages.Role_ROLE_ADMIN)
	}
	return nil
}

func drainsItself(_ *registry.Snapshot, node *plumbing.Provider, message proto.Message) string {
	request := message.(*messages.ChangeNodeRequest)
	drains := request.Verb == messages.NodeVerb_NODE_VERB_DRAIN || request.Verb == messages.NodeVerb_NODE_VERB_RESUME
	if !drains || request.Name != node.GetName() {
		return "change a node, except to drain or resume itself"
	}
	return ""
}

func appliesOwnKinds(snapshot *registry.Snapshot, node *plumbing.Provider, message proto.Message) string {
	request := message.(*messages.ApplyRequest)
	if field := otherField(request, nodeApplyFields); field != "" {
		return "apply " + field
	}
	for _, declared := range request.Services {
		spec := declared.GetSpec()
		if len(declared.GetItemFiles()) > 0 {
			return "apply files"
		}
		if what := beyondNode(node, spec); what != "" {
			return "apply a service that " + what
		}
		if action := changesOwnKind(snapshot, node, spec.GetNamespace(), spec.GetName()); action != "" {
			return action
		}
	}
	return ""
}

func actsOnOwnKinds(snapshot *registry.Snapshot, node *plumbing.Provider, message proto.Message) string {
	for _, action := range message.(*messages.ActRequest).Actions {
		if !slices.Contains(nodeVerbs, action.GetVerb()) {
			return "use " + action.GetVerb().String()
		}
		if refused := changesOwnKind(snapshot, node, action.Namespace, action.Name); refused != "" {
			return refused
		}
	}
	return ""
}

// changesOwnKind judges the service that has a name now, if any has.
func changesOwnKind(snapshot *registry.Snapshot, node *plumbing.Provider, namespace, name string) string {
	service := snapshot.ServiceNamed(cmp.Or(namespace, messages.DefaultNamespace), name)
	if service == nil {
		return ""
	}
	if what := beyondNode(node, snapshot.Spec(service)); what != "" {
		return "change " + service.Name + ", which " + what
	}
	return ""
}

// beyondNode says what keeps a node from managing a service, or returns "". Any version of a kind will do, since an
// update is applied by a node that has only the old one or only the new.
func beyondNode(node *plumbing.Provider, spec *messages.ServiceSpec) string {
	template := spec.GetTemplate()
	field := cmp.Or(otherField(spec, nodeSpecFields), otherField(template, nodeTemplateFields))
	switch {
	case template.GetActor() == nil:
		return "is not of an actor kind that this node hosts"
	case !hostsKind(node, template.Actor):
		return fmt.Sprintf("has the actor kind %q, which is missing from this node's Kinds,", template.Actor.Kind)
	case field != "":
		return "has " + field
	case template.Publishes():
		return "publishes a port"
	case len(spec.GetPlacement().GetReplaces()) > 0:
		return "replaces other services"
	}
	return ""
}

func hostsKind(node *plumbing.Provider, wanted *messages.ActorSpec) bool {
	for _, driver := range node.GetNode().GetDrivers() {
		for _, kind := range driver.GetActors().GetKinds() {
			if kind.Name == wanted.GetKind() {
				return true
			}
		}
	}
	return false
}

// otherField names the first field that is set and is not among those allowed, or returns "".
func otherField(message proto.Message, allowed []protoreflect.Name) string {
	set := message.ProtoReflect()
	fields := set.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); set.Has(field) && !slices.Contains(allowed, field.Name()) {
			return string(field.Name())
		}
	}
	return ""
}
