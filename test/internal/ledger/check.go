package ledger

import (
	"cmp"
	"errors"
	"fmt"
)

// Each violation is one of these.
var (
	ErrOnce         = errors.New("a request took effect twice")
	ErrLost         = errors.New("an acknowledged request is missing")
	ErrUnasked      = errors.New("an account has what it must not")
	ErrMoney        = errors.New("money is not conserved")
	ErrOrder        = errors.New("transfers overtook each other")
	ErrLinearizable = errors.New("the history is not linearizable")
)

// Account is the last reading of an account, in the JSON of the bank.
type Account struct {
	Cents     int64
	Statement []Entry
}

// Entry is a line of a statement.
type Entry struct {
	Memo  string
	Cents int64
}

// places has the index of each memo in the statement of each account.
type places map[string]map[string]int

func (p places) has(account, memo string) bool {
	_, found := p[account][memo]
	return found
}

// Check returns the first violation. Call it once the clients have stopped. Until the last reminders have fired and the
// last transfers have arrived, it reports those as [ErrLost] or [ErrMoney].
func (h *History) Check(accounts map[string]Account) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	at, err := h.locate(accounts)
	if err := cmp.Or(h.contradiction, err); err != nil {
		return err
	}
	if err := cmp.Or(h.checkOutcomes(at), h.checkMoney(accounts, at), h.checkOrder(accounts, at)); err != nil {
		return err
	}
	return h.checkLinearizable(at)
}

// locate finds the calls in the statements, which must have nothing else, and nothing twice.
func (h *History) locate(accounts map[string]Account) (places, error) {
	type line struct {
		account string
		Entry
	}
	asked := map[line]*Call{}
	for _, call := range h.calls {
		switch call.Verb {
		case Deposit:
			asked[line{call.Account, Entry{call.Memo, int64(call.Cents)}}] = call
		case Transfer, Schedule:
			asked[line{call.Account, Entry{call.Memo, -int64(call.Cents)}}] = call
			asked[line{call.To, Entry{call.Memo, int64(call.Cents)}}] = call
		}
	}
	at := places{}
	for _, name := range h.Accounts {
		at[name] = map[string]int{}
		for i, entry := range accounts[name].Statement {
			switch call := asked[line{name, entry}]; {
			case call == nil:
				return nil, fmt.Errorf("%w: nobody asked for %v on %s", ErrUnasked, entry, name)
			case at.has(name, entry.Memo):
				return nil, fmt.Errorf("%w: %s has two entries for %v", ErrOnce, name, call)
			}
			at[name][entry.Memo] = i
		}
	}
	return at, nil
}

func (h *History) checkOutcomes(at places) error {
	for _, call := range h.calls {
		switch applied := at.has(call.Account, call.Memo); {
		case call.outcome == Done && call.Verb != Read && !applied:
			return fmt.Errorf("%w: %v", ErrLost, call)
		case applied && (call.outcome == Refused || call.outcome == NotApplied):
			return fmt.Errorf("%w: its client was told %q of %v", ErrUnasked, call.outcome, call)
		}
	}
	return nil
}

func (h *History) checkMoney(accounts map[string]Account, at places) error {
	var deposited, held int64
	for _, call := range h.calls {
		left, arrived := at.has(call.Account, call.Memo), at.has(call.To, call.Memo)
		switch {
		case call.Verb == Deposit && left:
			deposited += int64(call.Cents)
		case call.To != "" && left != arrived:
			return fmt.Errorf("%w: %v has left: %t, and has arrived: %t", ErrMoney, call, left, arrived)
		}
	}
	for _, name := range h.Accounts {
		held += accounts[name].Cents
	}
	if held != deposited {
		return fmt.Errorf("%w: %d was deposited, and the accounts hold %d", ErrMoney, deposited, held)
	}
	return nil
}

// checkOrder checks that the transfers from one account to another arrived in the order in which they left.
func (h *History) checkOrder(accounts map[string]Account, at places) error {
	payees := map[string]string{}
	for _, call := range h.calls {
		payees[call.Memo] = call.To
	}
	for _, name := range h.Accounts {
		last := map[string]int{}
		for _, entry := range accounts[name].Statement {
			to := payees[entry.Memo]
			if to == "" || to == name {
				continue
			}
			if at[to][entry.Memo] < last[to] {
				return fmt.Errorf("%w: %s, from %s to %s", ErrOrder, entry.Memo, name, to)
			}
			last[to] = at[to][entry.Memo]
		}
	}
	return nil
}
