package audit

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Forged is the reason in a false report, which one node sends about another node's task.
const Forged = "forged"

// clients is what the audit needs in order to judge answers.
type clients struct {
	// receipts maps each request to the version that applied it. digests summarizes the services at each version.
	receipts map[string]uint64
	digests  map[uint64]uint64
	// refused holds the requests whose receipt records a refusal. closed holds those whose client has accepted an
	// answer.
	refused, closed map[string]bool
	// known is the highest version that any client has been told of.
	known  uint64
	writes []*Call
}

// Call is one request, with all its retries.
type Call struct {
	audit   *Audit
	request proto.Message
	id      string
	// known is the highest version that any client knew when the call began.
	known uint64
	// open counts the tries that have not been explicitly refused.
	open int
}

// Call notes that a client is about to make a request.
func (a *Audit) Call(request proto.Message) *Call {
	c := &Call{audit: a, request: request, known: a.clients.known}
	if write, ok := request.(interface{ GetRequestId() string }); ok {
		c.id, a.clients.writes = write.GetRequestId(), append(a.clients.writes, c)
	}
	return c
}

// Tried records that the request is being sent. It reports whether this is a write whose earlier tries may still take
// effect.
func (c *Call) Tried() (retry bool) {
	c.open++
	return c.id != "" && c.open > 1
}

// Answered is called with each reply, at the moment that the server sends it.
func (c *Call) Answered(reply proto.Message) {
	a := c.audit
	switch reply := reply.(type) {
	case *messages.Failure:
		if reply.Code != messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN {
			c.open--
		}
	case *messages.ApplyResponse:
		c.acknowledged(reply.Changes)
	case *messages.ActResponse:
		c.acknowledged(reply.Changes)
	case *messages.ChangeNodeResponse:
		c.acknowledged([]*messages.Change{reply.Change})
	case *messages.SetSecretResponse:
		c.acknowledged([]*messages.Change{{Kind: "secret", Action: reply.Action}})
	case *messages.ListServicesResponse:
		c.listed(reply)
	case *plumbing.AuthenticateResponse:
		if secret := string(c.request.(*plumbing.AuthenticateRequest).Secret); secret == Forged {
			a.Fail(Access, "a wrong secret was accepted")
		}
	}
}

// Closed is called with the answer that the client accepts as final. Copies of the request may still be on their way.
func (c *Call) Closed(reply proto.Message) {
	if c.id == "" {
		return
	}
	a := c.audit
	a.clients.closed[c.id] = true
	_, failed := reply.(*messages.Failure)
	if version, stored := a.clients.receipts[c.id]; stored && failed != a.clients.refused[c.id] {
		a.Fail(Once, "%s was answered %v, against its receipt of version %d", c.id, reply, version)
	}
}

func (c *Call) acknowledged(changes []*messages.Change) {
	a := c.audit
	a.Seen["writes acknowledged"]++
	version, stored := a.clients.receipts[c.id]
	a.clients.known = max(a.clients.known, version)
	for i, change := range changes {
		switch unchanged := change.GetAction() == "unchanged"; {
		case !unchanged && !stored:
			a.Fail(Durability, "%s was acknowledged, and is not in the store: %v", c.id, change)
		case unchanged && change.Kind == "pool":
			c.checkUnchanged(c.request.(*messages.ApplyRequest).Pools[i])
		}
	}
}

// checkUnchanged checks an answer of "unchanged": the pool must have matched its declaration at some time during the
// call.
func (c *Call) checkUnchanged(declared *messages.PoolDeclaration) {
	if p := c.audit.pools[declared.Name]; p != nil {
		for _, size := range slices.Backward(p.sizes) {
			if size[1] == sizeOf(declared.Pool) || p.blurred > c.known {
				return
			}
			if size[0] <= c.known {
				break
			}
		}
	}
	c.audit.Fail(Reads, "%s was answered that pool %s is unchanged, from a state that was out of date", c.id,
		declared.Name)
}

func (c *Call) listed(list *messages.ListServicesResponse) {
	a, request := c.audit, c.request.(*messages.ListServicesRequest)
	a.Seen["reads"]++
	var digest uint64
	for _, status := range list.Services {
		digest += digestOf(status.Id, status.Revision, status.Iteration)
		a.checkReasons(status)
	}
	if stored, exists := a.clients.digests[list.Version]; !exists || stored != digest {
		a.Fail(Reads, "a read of version %d differs from what the store had then: %v", list.Version, list)
	}
	if !request.Stale {
		if list.Version < c.known {
			a.Fail(Reads, "a read gave version %d after a client had been told of %d", list.Version, c.known)
		}
		a.clients.known = max(a.clients.known, list.Version)
	}
}

func digestOf(id uint64, revision, iteration uint32) uint64 {
	const odd = 0x9e3779b97f4a7c15
	mixed := (id<<40 | uint64(revision)<<20 | uint64(iteration)) * odd
	return mixed ^ mixed>>29
}

func (a *Audit) digest() (sum uint64) {
	for _, s := range a.services {
		if !s.record.Removed {
			sum += digestOf(s.record.Id, s.record.Revision, s.record.Iteration)
		}
	}
	return sum
}

func (a *Audit) checkReasons(status *messages.ServiceStatus) {
	if status.Waiting == 0 {
		return
	}
	a.Seen["reasons read"]++
	if status.Reason == "" && len(status.Waits) == 0 ||
		slices.ContainsFunc(status.Waits, func(wait *messages.Wait) bool { return wait.Reason == "" }) {
		a.Fail(Reasons, "%s waits without a reason: %v", status.Name, status)
	}
}

// CheckExplained is called with the statuses of a cluster that has settled. Anything that still waits must be waiting
// for something that a user can act on, and its reason must name that.
func (a *Audit) CheckExplained(list *messages.ListServicesResponse) {
	for _, status := range list.Services {
		for _, wait := range status.Waits {
			a.Seen["settled waits: "+wait.Stage]++
			named := wait.Stage == "after" || strings.ContainsAny(wait.Reason, "0123456789") ||
				strings.Contains(wait.Reason, "no node")
			if wait.Stage == "secrets" {
				named = a.namesSecret(status.Id, wait.Reason)
			}
			if !named || wait.Stage == "starting" || wait.Stage == "restart" {
				a.Fail(Reasons, "%s waits for good, and says only: %v", status.Name, wait)
			}
		}
	}
}

func (a *Audit) mirrorReceipts(put *plumbing.Objects) {
	resized := map[string]bool{}
	for _, receipt := range put.GetReceipts() {
		if first, again := a.clients.receipts[receipt.RequestId]; again {
			a.Fail(Once, "%s was applied at version %d, and again at %d", receipt.RequestId, first, a.version)
		}
		if a.clients.closed[receipt.RequestId] {
			a.Fail(Once, "%s was decided at version %d, after its client had the answer", receipt.RequestId, a.version)
		}
		a.clients.receipts[receipt.RequestId], a.clients.refused[receipt.RequestId] = a.version, receipt.Failure != nil
		for _, change := range receipt.Changes {
			if change.Action == "unchanged" {
				continue
			}
			if change.Kind == "pool" && resized[change.Name] {
				a.pools[change.Name].blurred = a.version
			}
			resized[change.Name] = true
			if s := a.service(change.Id); s != nil && change.Action == "rerun" {
				for _, account := range s.slots {
					account.recent = 0
				}
			}
		}
	}
}

// CheckRefusals checks that a write left no trace if all its tries were refused.
func (a *Audit) CheckRefusals() {
	for _, c := range a.clients.writes {
		if version, stored := a.clients.receipts[c.id]; stored && !a.clients.refused[c.id] && c.open == 0 {
			a.Fail(Once, "%s was refused each time, and yet was applied at version %d", c.id, version)
		}
	}
}
