package cli

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/pki"
)

// positionsDir is the directory that records what runs have printed: in a local run's data directory, or else among
// the user's state.
const positionsDir = "printed"

// formatFlags say how the output of a job's tasks is put together.
type formatFlags struct{ follow.Format }

func (f *formatFlags) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.NoPrefix, "no-prefix", false,
		"print each task's output exactly, one task at a time, from its last attempt")
	flags.BoolVarP(&f.KeepOrder, "keep-order", "k", false, "as --no-prefix, in the order of the list")
	flags.BoolVar(&f.LineBuffer, "line-buffer", false, "mix whole lines as they come, with no prefix")
	flags.BoolVar(&f.Tag, "tag", false, "begin each line with its item and a tab")
}

func (f *formatFlags) check() error {
	if f.KeepOrder && f.LineBuffer {
		return errors.New("--line-buffer cannot go with --keep-order, which prints the first task's lines as they come")
	}
	return nil
}

// positionsOf returns where a run records what it has printed, or nil if nobody can resume it.
func (a *app) positionsOf(flags *runFlags, work submission) *follow.Positions {
	services := work.request.Services
	madeUpName := flags.job.name == "" && len(services) == 1 && services[0].Source == commandJobSource
	switch {
	case flags.local && flags.daemon.DataDir != "":
		return &follow.Positions{Dir: filepath.Join(flags.daemon.DataDir, positionsDir)}
	case flags.local, flags.quiet, madeUpName:
		return nil
	}
	// Without these, a run that is repeated prints everything again.
	config, _, configErr := clientconfig.Find(a.configFile)
	token, tokenErr := pki.ParseToken(config.Token)
	dir, dirErr := clientconfig.DefaultDataDir(positionsDir)
	if errors.Join(configErr, tokenErr, dirErr) != nil {
		return nil
	}
	positions := &follow.Positions{Dir: dir, Cluster: fmt.Sprintf("%.16x-", token.CA)}
	positions.Prune()
	return positions
}
