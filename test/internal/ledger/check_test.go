package ledger

import (
	"errors"
	"testing"
)

func TestTheCheckersTellGoodHistoriesFromBad(t *testing.T) {
	const a, b = "account0", "account1"
	deposit := Request{Verb: Deposit, Account: a, Cents: 5}
	transfer := Request{Verb: Transfer, Account: a, To: b, Cents: 2}
	schedule := Request{Verb: Schedule, Account: a, To: b}
	readA, readB := Request{Verb: Read, Account: a}, Request{Verb: Read, Account: b}
	type call struct {
		Request
		outcome Outcome
		balance int64
	}
	paid, sent := call{deposit, Done, 5}, call{transfer, Done, 3}
	in, out, arrived := Entry{"m0", 5}, Entry{"m1", -2}, Entry{"m1", 2}

	for name, c := range map[string]struct {
		calls []call
		a, b  []Entry
		want  error
	}{
		"a credit that lands late":     {[]call{paid, sent, {readB, Done, 0}, {readB, Done, 2}}, []Entry{in, out}, []Entry{arrived}, nil},
		"a doubt that never lands":     {[]call{{deposit, Unknown, 0}, {readA, Done, 0}}, nil, nil, nil},
		"a doubt that lands late":      {[]call{{deposit, Unknown, 0}, {readA, Done, 0}, {readA, Done, 5}}, []Entry{in}, nil, nil},
		"a reminder that fires":        {[]call{{schedule, Done, 0}}, []Entry{{"m0", 0}}, []Entry{{"m0", 0}}, nil},
		"a reminder that is lost":      {[]call{{schedule, Done, 0}}, nil, nil, ErrLost},
		"a lost deposit":               {[]call{paid}, nil, nil, ErrLost},
		"a double deposit":             {[]call{paid}, []Entry{in, in}, nil, ErrOnce},
		"a double credit":              {[]call{paid, sent}, []Entry{in, out}, []Entry{arrived, arrived}, ErrOnce},
		"a deposit of another sum":     {[]call{paid}, []Entry{{"m0", 6}}, nil, ErrUnasked},
		"a failure that took effect":   {[]call{{deposit, NotApplied, 0}}, []Entry{in}, nil, ErrUnasked},
		"a credit that never lands":    {[]call{paid, sent}, []Entry{in, out}, nil, ErrMoney},
		"a credit without a debit":     {[]call{paid, {transfer, Unknown, 0}}, []Entry{in}, []Entry{arrived}, ErrMoney},
		"a stale read":                 {[]call{paid, {readA, Done, 0}}, []Entry{in}, nil, ErrLinearizable},
		"a wrong reply":                {[]call{{deposit, Done, 4}}, []Entry{in}, nil, ErrLinearizable},
		"a read that is undone":        {[]call{{deposit, Unknown, 0}, {readA, Done, 5}}, nil, nil, ErrLinearizable},
		"a refusal with enough money":  {[]call{paid, {transfer, Refused, 0}}, []Entry{in}, nil, ErrLinearizable},
		"an overdraft":                 {[]call{{readA, Done, 0}, {transfer, Unknown, 0}}, []Entry{out}, []Entry{arrived}, ErrLinearizable},
		"a credit before its transfer": {[]call{paid, {readB, Done, 2}, sent}, []Entry{in, {"m2", -2}}, []Entry{{"m2", 2}}, ErrLinearizable},
		"credits out of order": {
			[]call{paid, sent, {transfer, Done, 1}}, []Entry{in, out, {"m2", -2}}, []Entry{{"m2", 2}, arrived}, ErrOrder,
		},
	} {
		h := New(2)
		for _, call := range c.calls {
			h.End(h.Begin(call.Request), call.outcome, call.balance)
		}
		if err := h.Check(map[string]Account{a: accountOf(c.a...), b: accountOf(c.b...)}); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func accountOf(statement ...Entry) Account {
	account := Account{Statement: statement}
	for _, entry := range statement {
		account.Cents += entry.Cents
	}
	return account
}

func TestARepeatIsJudgedWithItsFirstTry(t *testing.T) {
	for name, c := range map[string]struct {
		first, second Outcome
		balance       int64
		want          error
	}{
		"the same reply":          {Done, Done, 5, nil},
		"another reply":           {Done, Done, 10, ErrOnce},
		"a failure after a doubt": {Unknown, NotApplied, 0, nil},
		"a wrong late reply":      {Unknown, Done, 10, ErrLinearizable},
	} {
		h := New(1)
		call := h.Begin(Request{Verb: Deposit, Account: "account0", Cents: 5, HasID: true})
		if !h.End(call, c.first, 5) {
			t.Errorf("%s: it is not repeated", name)
		}
		h.End(call, c.second, c.balance)
		if err := h.Check(map[string]Account{"account0": accountOf(Entry{"m0", 5})}); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
