package jobfile

import (
	"errors"
	"slices"
	"strings"
)

// State is a value of the key state, which other formats lack.
type State string

const (
	stateRunning State = "running"
	stateLoaded  State = "loaded"
	stateStopped State = "stopped"
)

// ParseState reads the name of a state.
func ParseState(text string) (State, error) {
	state := State(strings.ToLower(text))
	if !slices.Contains([]State{stateRunning, stateLoaded, stateStopped}, state) {
		return "", errors.New("the states are running, loaded and stopped")
	}
	return state, nil
}

func (r *reader) override(state State) {
	if state == "" {
		return
	}
	for _, service := range r.request.Services {
		service.Spec.Loaded, service.Spec.Stopped = state == stateLoaded, state == stateStopped
	}
	for _, workload := range r.converted {
		workload.State = string(state)
	}
}
