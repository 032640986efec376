package supervisor

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/scheduler/explain"
)

func checkVoters(voters []voter.Voter) error {
	for i, v := range voters {
		err := validate.Name(v.Name)
		sameName := func(other voter.Voter) bool { return other.Name == v.Name }
		switch {
		case err != nil:
			return fmt.Errorf("a voter's name: %w", err)
		case v.Vote == nil:
			return fmt.Errorf("the voter %s has no Vote", v.Name)
		case slices.Contains(explain.Stages, v.Name) || slices.ContainsFunc(voters[:i], sameName):
			return fmt.Errorf("the name %s is taken: give the voter another", v.Name)
		}
	}
	return nil
}
