package troupe_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/messages"
)

// submit sends a notebook a message without waiting, as an actor would.
func submit(courier named.Courier, name, steps string, failures *[]string) {
	payload, _ := named.Pack(text(steps))
	target := named.Target{Namespace: messages.DefaultNamespace, Service: "notebooks", Name: name}
	courier.Submit(named.Call{Target: target, Message: payload}, func(result named.Result) {
		if result.Failure != nil {
			*failures = append(*failures, result.Failure.Message)
		}
	})
}

func TestAnIdleActorIsStoppedAndComesBackWithItsState(t *testing.T) {
	d := newDesk(t, 1)
	d.Advance(5 * time.Second)
	for range 4 {
		d.expect("ada", "fill 2; read", "xx")
		d.Advance(idleAfter - time.Second)
	}
	if d.counts != (counts{started: 1}) {
		t.Fatalf("while it was in use: %+v", d.counts)
	}
	d.Advance(3 * time.Second)
	if d.counts != (counts{started: 1, stopped: 1}) {
		t.Fatalf("once it was idle: %+v", d.counts)
	}
	d.expect("ada", "write a; read; stop", "xxa")
	d.expect("ada", "read", "xxa")
}

func TestRemindersFireOnceForEachTime(t *testing.T) {
	d := newDesk(t, 1)
	d.expect("ada", "remind a 30s write/a; remind b 10s write/x; remind b 70s write/b; remind c 20s write/x; read", "")
	d.expect("ada", "cancel c; every beat 60s write/.; read", "")
	d.Advance(29 * time.Second)
	d.expect("ada", "read", "")
	d.Advance(2 * time.Second)
	d.expect("ada", "read", "a")
	d.Advance(100 * time.Second)
	d.expect("ada", "cancel beat; read", "a.b.")
	d.Advance(200 * time.Second)
	d.expect("ada", "read", "a.b.")
}

func TestMoreRemindersThanAPageAllFire(t *testing.T) {
	d := newDesk(t, 1)
	var failures []string
	const count = 2000
	for i := range count {
		submit(d.Member(0).Courier(), fmt.Sprint(i), "remind a 20s write/a", &failures)
	}
	d.Advance(15 * time.Second)
	before := d.counts
	d.Advance(7 * time.Second)
	if woken := d.started - before.started; woken != count || before.started != before.stopped || failures != nil {
		t.Fatalf("%d were woken after %+v, with the failures %v", woken, before, failures)
	}
	d.expect("1999", "read", "a")
}

func TestStoredMessagesArriveOnceAndInOrderThroughFaults(t *testing.T) {
	for seed := range uint64(4) {
		d := newDesk(t, seed+1)
		const senders, each = 5, 20
		for sender := range senders {
			d.Go(func() {
				for i := range each {
					steps := fmt.Sprintf("send shop write/%d:%d,; read", sender, i)
					for {
						if _, err := d.request(fmt.Sprint(sender), steps, withID(sender, i)); err == nil {
							break
						}
						d.Advance(time.Second)
					}
					d.Advance(time.Duration(d.Rand().IntN(2000)) * time.Millisecond)
				}
			})
		}
		d.InjectFaults(30 * time.Second)
		d.Join()
		d.Advance(2 * time.Minute)
		got, err := d.request("shop", "read")
		next := make([]int, senders)
		for entry := range strings.SplitSeq(strings.TrimSuffix(got, ","), ",") {
			var sender, i int
			if _, err := fmt.Sscanf(entry, "%d:%d", &sender, &i); err != nil || i != next[sender] {
				t.Fatalf("seed %d: %s is out of turn in %s", seed+1, entry, got)
			}
			next[sender]++
		}
		if err != nil || strings.Count(got, ",") != senders*each {
			t.Fatalf("seed %d: the shop has %q, with the error %v", seed+1, got, err)
		}
	}
}

func TestAnActorThatHasNothingLeftTakesNoRoom(t *testing.T) {
	d := newDesk(t, 1)
	d.expect("ada", "write a; send alan erase; read", "a", withID(1, 1))
	d.expect("ada", "erase; read", "")
	d.Advance(time.Minute)
	if count := d.storedActors(); count != 2 {
		t.Fatalf("%d actors remember their requests", count)
	}
	d.Advance(90 * time.Minute)
	if count := d.storedActors(); count != 0 {
		t.Fatalf("%d actors are still stored", count)
	}
}
