package e2e

import (
	"os/exec"
	"syscall"

	"github.com/troupe/troupe/test/internal/program"
)

// process is one run of troupe in a world.
type process struct {
	*program.Process
	w              *world
	cmd            *exec.Cmd
	stdout, stderr *program.Capture
}

func (p *process) start() *process {
	p.Start()
	p.w.started = append(p.w.started, p)
	return p
}

func (p *process) running() bool                         { return p.Running() }
func (p *process) signal(signal syscall.Signal) *process { p.Signal(signal); return p }
func (p *process) wait() *process                        { p.Wait(); return p }
func (p *process) exits(status int) *process             { p.Exits(status); return p }
func (p *process) says(texts ...string) *process         { p.Says(texts...); return p }
func (p *process) prints(texts ...string) *process       { p.Prints(texts...); return p }
