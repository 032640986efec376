package follow

import (
	"encoding/json"
	"slices"
)

const (
	// maxPlaces is how many destinations a record remembers.
	maxPlaces = 16
	// A write that a kill has torn ends at the edge of a page, which is a multiple of this.
	blockBytes = 512
)

// record says what has been printed of one iteration of a job.
type record struct {
	Iteration uint32 `json:"iteration"`
	// Places has the destinations to which the output has gone, the latest last.
	Places []*place `json:"places,omitempty"`
}

// place is how far the output has come at a destination. All pipes count as one, and so do all terminals.
type place struct {
	checkpoint
	Terminal bool `json:"terminal,omitempty"`
	// File is set for a regular file, with its size at the checkpoint.
	File *fileMark `json:"file,omitempty"`
	// Writing is set while a write to File is under way.
	Writing *pendingWrite `json:"writing,omitempty"`
}

// checkpoint is how far the output had come at one moment.
type checkpoint struct {
	// Position is a delivery.Position.
	Position json.RawMessage `json:"position,omitempty"`
	Piece    *piece          `json:"piece,omitempty"`
}

// pendingWrite has the checkpoint that a write leads to, and the size that its file will then have.
type pendingWrite struct {
	checkpoint
	Size int64 `json:"size"`
}

// resume returns the place of a destination, and makes it the latest.
//
// A file that has had some of the output goes on from what it has, so that it ends up with all of it once. Any other
// destination goes on from the latest place, but what only a terminal has shown is not left out of a file or a pipe.
func (r *record) resume(to *Destination) *place {
	now := &place{Terminal: to.Out.Terminal()}
	if to.file != nil {
		now.File = to.file.at(to.file.Size)
	}
	at := slices.IndexFunc(r.Places, now.isLike)
	if at >= 0 && to.file != nil {
		now.checkpoint, now.File = r.Places[at].resumeFile(to)
	} else if latest := r.latest(now.Terminal); latest != nil {
		latest.settle(latest.File.sizeNow())
		now.checkpoint = checkpoint{Position: latest.Position, Piece: latest.Piece.elsewhere()}
	}
	if !to.discards {
		r.Places = append(slices.DeleteFunc(r.Places, now.isLike), now)
		r.Places = r.Places[max(len(r.Places)-maxPlaces, 0):]
	}
	return now
}

func (r *record) latest(orTerminal bool) *place {
	for _, p := range slices.Backward(r.Places) {
		if orTerminal || !p.Terminal {
			return p
		}
	}
	return nil
}

func (p *place) isLike(other *place) bool {
	if p.File == nil || other.File == nil {
		return p.File == other.File && p.Terminal == other.Terminal
	}
	return p.File.isLike(*other.File)
}

// resumeFile returns what the place's file really has, now that it is the destination again, and where that ends.
func (p *place) resumeFile(to *Destination) (checkpoint, *fileMark) {
	size := to.file.Size
	emptied := size == 0 && !to.appends
	if emptied || !to.file.extends(*p.File) {
		if size > 0 && to.appends {
			to.Err.Warn("the file has changed since an earlier run printed to it, so its output is printed again")
		}
		return checkpoint{}, to.file.at(size)
	}
	torn := p.Writing != nil && p.File.Size < size && size < p.Writing.Size && size%blockBytes == 0
	if torn && size == to.size() && to.truncate(p.File.Size) == nil {
		size = p.File.Size
	}
	p.settle(size)
	return p.checkpoint, to.file.at(p.File.Size)
}

// settle takes a write that was under way as done, if the file has the size that it would give.
func (p *place) settle(size int64) {
	if p.Writing != nil && size == p.Writing.Size && size != p.File.Size {
		p.checkpoint, p.File = p.Writing.checkpoint, p.File.at(size)
	}
	p.Writing = nil
}
