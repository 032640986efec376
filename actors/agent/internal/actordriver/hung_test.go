package actordriver

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

const (
	hungReason    = "its actor is hung: it has been in one message for more than 1m0s"
	abandonReason = "; it did not stop within its grace, and was abandoned"
	// noticeTime is when an actor that hangs at its start is noticed.
	noticeTime = defaultHungAfter + defaultHungAfter/checksPerLimit
)

// sleepAsTold stays in a message that is a duration for that long, and then reports.
func sleepAsTold(c actor.Context) {
	if d, ok := c.Message().(time.Duration); ok {
		time.Sleep(d)
		c.Send(c.Parent(), &messages.ActorOutput{Text: "awake"})
		c.Send(c.Parent(), &messages.ActorHealthy{})
	}
}

func TestAHungActorIsNoticedFencedAndAbandoned(t *testing.T) {
	withTask(t, false, sleepAsTold, func(s *fixture) {
		s.launch.OnExpiry = nil
		s.running()
		s.send(time.Hour)
		s.send("queued")
		s.after(noticeTime+grace-1, "time.Duration")
		s.after(1, "[FAILED "+hungReason+abandonReason+"]")
		if !s.held(s.launch.Task).status.MayStillRun {
			s.Error("the task could be restarted in place")
		}
		if _, err := s.system.Root.RequestFuture(s.pid(), "late", time.Second).Result(); !errors.Is(err, actor.ErrDeadLetter) {
			s.Errorf("a request to the abandoned actor ends with %v", err)
		}

		s.after(time.Hour, "Stopping Stopped")
		logs := s.logs(&messages.LogQuery{})
		if !strings.Contains(logs, hungReason) || !strings.Contains(logs, "sleepAsTold") || strings.Contains(logs, "awake") {
			s.Errorf("the logs are: %s", logs)
		}
		if s.Check(s.Context(), s.launch.Task) == nil {
			s.Error("its report of health was heeded")
		}
	})
}

func TestAHungActorThatReturnsInItsGraceHasStillFailed(t *testing.T) {
	withTask(t, false, sleepAsTold, func(s *fixture) {
		s.launch.OnExpiry = nil
		s.running()
		s.send(noticeTime + time.Second)
		s.send("queued")
		s.after(noticeTime+time.Second, "time.Duration Stopping Stopped [FAILED "+hungReason+"]")
	})
}

func TestAnActorThatIsAlwaysBusyIsNotHung(t *testing.T) {
	withTask(t, false, sleepAsTold, func(s *fixture) {
		s.launch.OnExpiry = nil
		s.running()
		for range 3 {
			s.send(defaultHungAfter - 1)
		}
		s.after(time.Hour, "time.Duration time.Duration time.Duration")
	})
}

func TestAJobComputesForAsLongAsItLikesUntilItIsStopped(t *testing.T) {
	withTask(t, false, sleepAsTold, func(s *fixture) {
		s.launch.OnExpiry, s.launch.Spec.Mode = nil, messages.Mode_MODE_JOB
		s.running()
		s.send(2 * time.Hour)
		s.after(time.Hour, "time.Duration")
		s.must(s.Stop(s.Context(), s.launch.Task, driver.Stop{Grace: grace, State: stopped, Reason: "asked"}))
		s.after(grace+minStopTime-1, "")
		s.after(1, "[STOPPED asked"+abandonReason+"]")
		if logs := s.logs(&messages.LogQuery{}); !strings.Contains(logs, "sleepAsTold") {
			s.Errorf("the logs have no stack: %s", logs)
		}
		s.after(time.Hour, "Stopping Stopped")
	})
}

func TestTheChildrenOfAnAbandonedActorAreStopped(t *testing.T) {
	childStopped := false
	withTask(t, false, func(c actor.Context) {
		if _, start := c.Message().(*messages.ActorStart); start {
			c.Spawn(actor.PropsFromFunc(func(c actor.Context) { _, childStopped = c.Message().(*actor.Stopped) }))
		}
		sleepAsTold(c)
	}, func(s *fixture) {
		s.running()
		s.send(time.Hour)
		s.after(0, "time.Duration")
		s.must(s.Close(s.Context()))
		s.after(0, "[STOPPED its host is stopping"+abandonReason+"]")
		if !childStopped {
			s.Error("the child runs on")
		}
		s.after(time.Hour, "Stopping Terminated Stopped")
	})
}
