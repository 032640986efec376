package troupe_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

var seeds = flag.Uint64("seeds", 6, "how many seeds the test of all kinds of messages runs")

// Each of these writes its word once in the actor that it is sent to, unless it fails. Some also have it written in
// the ledger, at once or later.
var mixedSteps = []string{
	"write %s; read",
	"write %s; read",
	"write %s; read; stop",
	"write %s; wait; answer",
	"write %s; copy blank",
	"write %[1]s; send ledger write/%[1]s; read",
	"write %[1]s; remind %[1]s 300ms enter/%[1]s; read",
	"write %[1]s; remind %[1]s 0s enter/%[1]s; read; stop",
	"write %[1]s; send ledger write/%[1]s; refuse",
	"write %[1]s; send ledger write/%[1]s; panic",
	"write %s; wait; answer; refuse",
}

type mixedCall struct {
	*answer
	actor, word, steps string
}

func TestAllKindsOfMessagesTakeEffectOnceThroughFaults(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed+1), func(t *testing.T) {
			d := newDesk(t, seed+1)
			names := []string{"ada", "alan", "grace"}
			calls := make([][]mixedCall, len(d.Members()))
			for sender, member := range d.Members() {
				d.Go(func() {
					random := d.Rand()
					for i := range 150 {
						call := mixedCall{actor: names[random.IntN(len(names))], word: fmt.Sprint(sender, ":", i, ",")}
						call.steps = fmt.Sprintf(mixedSteps[random.IntN(len(mixedSteps))], call.word)
						call.answer = ask(member, call.actor, call.steps, time.Duration(1+random.IntN(20))*time.Second)
						calls[sender] = append(calls[sender], call)
						if random.IntN(8) == 0 {
							d.Advance(time.Duration(random.IntN(2000)) * time.Millisecond)
						}
					}
				})
			}
			d.Go(func() {
				for range 20 {
					d.Advance(time.Duration(d.Rand().IntN(1000)) * time.Millisecond)
					if d.Rand().IntN(4) == 0 {
						d.upsets++
						d.ask(fmt.Sprint(d.Rand().IntN(100)), "read; upset "+[]string{"host", "courier"}[d.Rand().IntN(2)])
					} else {
						d.DropConnections()
					}
				}
			})
			d.InjectFaults(20 * time.Second)
			d.Join()
			d.Advance(90 * time.Second)
			final := map[string]string{}
			for _, name := range append(names, "ledger") {
				var err error
				final[name], err = d.request(name, "read")
				if err != nil {
					t.Fatal(err)
				}
			}
			for _, ofSender := range calls {
				checkMixedCalls(t, ofSender, final)
			}
		})
	}
}

// checkMixedCalls compares what one sender was told with what the actors have in the end.
func checkMixedCalls(t *testing.T, calls []mixedCall, final map[string]string) {
	last := map[string]int{}
	count := func(actor, word string) int { return strings.Count(","+final[actor], ","+word) }
	for _, call := range calls {
		written, inLedger := count(call.actor, call.word), count("ledger", call.word)
		fails := strings.HasSuffix(call.steps, "refuse") || strings.HasSuffix(call.steps, "panic")
		switch {
		case written > 1 || fails && written > 0:
			t.Errorf("%q was written %d times", call.steps, written)
		case strings.Contains(call.steps, "ledger") && inLedger != written:
			t.Errorf("%q was written %d times, and %d times in the ledger", call.steps, written, inLedger)
		case call.failure != nil && !call.inDoubt() && written > 0:
			t.Errorf("%q has taken effect after the failure %v", call.steps, call.failure)
		case call.over && call.failure == nil &&
			(!strings.Contains(call.reply, call.word) || !strings.HasPrefix(final[call.actor], call.reply)):
			t.Errorf("%q had the reply %q, but its actor has %q", call.steps, call.reply, final[call.actor])
		}
		// A call that is in doubt may yet take effect, also after later ones.
		if call.over && call.failure == nil {
			at := slices.Index(strings.SplitAfter(final[call.actor], ","), call.word)
			if at < last[call.actor] {
				t.Errorf("%q took effect before an earlier call", call.steps)
			}
			last[call.actor] = at
		}
	}
}
