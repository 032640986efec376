package main

import (
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/messages"
)

var voters = []voter.Voter{{Name: "seats", Vote: func(_ context.Context, ballot voter.Ballot) voter.Vote {
	ballot.State.Put("last", []byte(ballot.Task.Item))
	switch limit := len(ballot.State.Get("limit")); {
	case limit == 0:
		return voter.Vote{No: "there are no seats"}
	case ballot.Holders("seat") >= limit:
		return voter.Vote{Wait: "all seats are taken", Retry: time.Minute}
	}
	return voter.Vote{Grant: "seat"}
}}}

type ownDriver struct{}

var (
	_ driver.Driver = ownDriver{}
	_ driver.Leaser = ownDriver{}
	_ driver.Prober = ownDriver{}
)

func (ownDriver) Open(context.Context) ([]driver.Known, error) {
	return []driver.Known{{Task: &messages.TaskRef{}, Held: true}}, nil
}

func (ownDriver) Run(_ context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	fmt.Println(launch.Spec.Template.Custom, launch.Attempt, launch.Instance, launch.Argv, launch.Env, launch.Dir)
	fmt.Println(launch.OnExpiry, launch.Files, launch.Record, launch.Ports, launch.Volumes, launch.Secrets)
	fmt.Println(launch.Hooks, launch.Sidecars)
	report(&messages.TaskStatus{Task: launch.Task, State: messages.TaskState_TASK_STATE_RUNNING})
	return nil
}

func (ownDriver) Stop(_ context.Context, _ *messages.TaskRef, stop driver.Stop) error {
	fmt.Println(stop.Signal, stop.Grace, stop.State, stop.Reason)
	return nil
}

func (ownDriver) Instance() string                                  { return "own" }
func (ownDriver) Forget(context.Context, []*messages.TaskRef) error { return nil }
func (ownDriver) Prune(context.Context, []*messages.TaskRef) error  { return nil }
func (ownDriver) Logs(*messages.LogQuery) driver.LogReader          { return driver.NoLogs() }
func (ownDriver) Renew(context.Context, time.Time) error            { return nil }
func (ownDriver) Probe(context.Context) error                       { return nil }

type ownTransport struct{}

var _ link.Dialer = ownTransport{}

func (t ownTransport) Dial(context.Context, string) (link.Conn, error) { return t, nil }
func (ownTransport) Send([]byte)                                       {}
func (ownTransport) Notify(func())                                     {}
func (ownTransport) Receive() ([][]byte, error)                        { return nil, nil }
func (ownTransport) Close()                                            {}
