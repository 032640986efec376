// Package ledger is the workload of examples/bank and its checkers, for real processes and the simulation alike. It
// shares no code with the product.
//
// Each write has a memo of its own. So at the end the accounts' statements say which writes took effect, how often and
// in what order, and [History.Check] compares that with what the clients were told.
package ledger

import (
	"fmt"
	"math/rand/v2"
	"sync"
)

// Verb is what a call asks of an account.
type Verb string

// The verbs. Schedule is a transfer that a reminder makes.
const (
	Read     Verb = "read"
	Deposit  Verb = "deposit"
	Transfer Verb = "transfer"
	Schedule Verb = "schedule"
)

// Outcome is what a client knows of its call.
type Outcome string

// The outcomes. Refused is a transfer for which the account had too little.
const (
	Done       Outcome = "done"
	Refused    Outcome = "refused"
	NotApplied Outcome = "not applied"
	Unknown    Outcome = "unknown"
)

// Request is what a client asks.
type Request struct {
	Verb        Verb
	Account, To string
	Cents       uint32
	// Seconds is the delay of a Schedule.
	Seconds uint32
	// HasID is set if the memo is sent as the request ID. Only such a call is made again.
	HasID bool
}

// Call is a request with all its tries.
type Call struct {
	Request
	Memo string

	outcome Outcome
	balance int64
	tries   int
	// began and ended are readings of the history's clock.
	began, ended int64
}

func (c *Call) String() string {
	text := fmt.Sprintf("%s: %s of %d on %s", c.Memo, c.Verb, c.Cents, c.Account)
	if c.To != "" {
		text += " to " + c.To
	}
	return text
}

// History is the calls of all clients. It is safe for concurrent use.
type History struct {
	Accounts []string

	mu sync.Mutex
	// clock counts the beginnings and ends of calls, since only their order matters.
	clock int64
	calls []*Call
	// contradiction is the first repeat of a call that got another reply.
	contradiction error
}

// New returns an empty history of so many accounts.
func New(accounts int) *History {
	h := &History{}
	for i := range accounts {
		h.Accounts = append(h.Accounts, fmt.Sprint("account", i))
	}
	return h
}

// Draw returns a random request.
func (h *History) Draw(random *rand.Rand) Request {
	from := random.IntN(len(h.Accounts))
	to := (from + 1 + random.IntN(len(h.Accounts)-1)) % len(h.Accounts)
	request := Request{Account: h.Accounts[from], HasID: random.IntN(3) == 0}
	switch draw := random.IntN(10); {
	case draw < 3:
		request.Verb, request.HasID = Read, false
	case draw < 6:
		request.Verb, request.Cents = Deposit, 1+random.Uint32N(10_000)
	case draw < 9:
		request.Verb, request.Cents, request.To = Transfer, 1+random.Uint32N(30_000), h.Accounts[to]
	default:
		// It moves no money, so it cannot be refused when it is due, and must reach both statements.
		request.Verb, request.Seconds, request.To = Schedule, random.Uint32N(10), h.Accounts[to]
	}
	return request
}

// Begin records a call before its first try is sent.
func (h *History) Begin(request Request) *Call {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clock++
	call := &Call{Request: request, Memo: fmt.Sprint("m", len(h.calls)), outcome: Unknown, began: h.clock}
	h.calls = append(h.calls, call)
	return call
}

// End records how a try has ended, and reports whether the client is to make another. A call with an ID is repeated
// while it is in doubt, and once even if it is not, as by a user who has missed the reply.
func (h *History) End(call *Call, outcome Outcome, balance int64) (again bool) {
	const maxTries = 3
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clock++
	call.tries++
	switch {
	case call.outcome == Done:
		differs := outcome == Refused || outcome == Done && balance != call.balance
		if differs && h.contradiction == nil {
			h.contradiction = fmt.Errorf("%w: %v was answered with %d, and its repeat is %s with %d", ErrOnce, call,
				call.balance, outcome, balance)
		}
		return false
	case outcome == Done || call.tries == 1:
		// Otherwise it stays in doubt, since a later failure says nothing of the first try.
		call.outcome, call.balance, call.ended = outcome, balance, h.clock
	}
	return call.HasID && call.tries < maxTries && (call.outcome == Done || call.outcome == Unknown)
}

// Outcomes counts the calls. One that is under way is unknown.
func (h *History) Outcomes() map[Outcome]int {
	h.mu.Lock()
	defer h.mu.Unlock()
	counts := map[Outcome]int{}
	for _, call := range h.calls {
		counts[call.outcome]++
	}
	return counts
}
