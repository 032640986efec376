package ledger

import (
	"fmt"
	"math"

	"github.com/anishathalye/porcupine"
)

// state is an account in the model.
type state struct {
	balance int64
	entries int
}

// step is what one call does to one account. It reports whether the call could have had its outcome in that state.
type step func(state) (bool, state)

var model = porcupine.Model{
	Init: func() any { return state{} },
	Step: func(before, input, _ any) (bool, any) { return input.(step)(before.(state)) },
}

// write changes the balance, and must be at its place in the statement. Without that, the search would try every subset
// of the writes that are in doubt or on their way. A reply, if there was one, has the new balance.
func write(place int, cents int64, reply *int64) step {
	return func(s state) (bool, state) {
		after := state{s.balance + cents, s.entries + 1}
		return s.entries == place && after.balance >= 0 && (reply == nil || *reply == after.balance), after
	}
}

// steps returns what a call did to an account. The credit of a transfer lands at any time after the call has begun,
// and so do a scheduled transfer and a write whose outcome is unknown.
func (c *Call) steps(account string, at places) (steps []porcupine.Operation) {
	add := func(end int64, s step) {
		steps = append(steps, porcupine.Operation{Input: s, Call: c.began, Return: end})
	}
	cents := int64(c.Cents)
	if account == c.Account {
		switch {
		case c.outcome == Refused:
			add(c.ended, func(s state) (bool, state) { return s.balance < cents, s })
		case c.outcome == Done && (c.Verb == Read || c.Verb == Schedule):
			add(c.ended, func(s state) (bool, state) { return s.balance == c.balance, s })
		}
	}
	place, applied := at[account][c.Memo]
	if !applied {
		return steps
	}
	if account == c.Account && c.Verb != Deposit {
		cents = -cents
	}
	if account == c.Account && c.outcome == Done && c.Verb != Schedule {
		add(c.ended, write(place, cents, &c.balance))
	} else {
		add(math.MaxInt64, write(place, cents, nil))
	}
	return steps
}

// checkLinearizable judges each account alone, which is enough for the whole.
func (h *History) checkLinearizable(at places) error {
	for _, account := range h.Accounts {
		var steps []porcupine.Operation
		for _, call := range h.calls {
			steps = append(steps, call.steps(account, at)...)
		}
		if !porcupine.CheckOperations(model, steps) {
			return fmt.Errorf("%w: on %s", ErrLinearizable, account)
		}
	}
	return nil
}
