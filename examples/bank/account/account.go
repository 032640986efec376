// Package account is the bank's actor. Troupe starts one for each account that is in use.
package account

import (
	"errors"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe"
)

// Kind tells Troupe how to make the actor, and when to put it away.
var Kind = troupe.Kind[*Account]{Name: "account", New: newAccount, IdleAfter: 5 * time.Second}

func newAccount(state *troupe.State[*Account]) actor.Actor {
	return actor.ReceiveFunc(func(c actor.Context) {
		account := state.Value
		switch m := c.Message().(type) {
		case *GetAccount:
			c.Respond(account)
		case *Deposit:
			c.Respond(account.enter(m.Memo, int64(m.Cents)))
		case *Transfer:
			if int64(m.Cents) > account.Cents {
				c.Respond(errors.New("insufficient funds"))
				return
			}
			// This is stored together with the new balance, and arrives exactly once.
			state.Send(state.Actors("accounts"), m.To, &Deposit{Memo: m.Memo, Cents: m.Cents})
			c.Respond(account.enter(m.Memo, -int64(m.Cents)))
		case *Schedule:
			if m.Transfer.GetTo() == "" {
				c.Respond(errors.New("a schedule needs a transfer to somebody"))
				return
			}
			state.Remind(m.Name, time.Duration(m.Seconds)*time.Second, m.Transfer)
			c.Respond(&Balance{Cents: account.Cents})
		}
	})
}

// enter changes the balance. The statement keeps the last thousand entries.
func (a *Account) enter(memo string, cents int64) *Balance {
	a.Cents += cents
	a.Statement = append(a.Statement[max(0, len(a.Statement)-999):], &Entry{Memo: memo, Cents: cents})
	return &Balance{Cents: a.Cents}
}
