// Package progress shows how far a transfer of files has come.
package progress

import (
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/units"
)

const (
	barColumns = 20
	// frameTime is the time between two drawings of the bar. Off a terminal there is a plain line every plainTime.
	frameTime = 100 * time.Millisecond
	plainTime = 10 * time.Second
)

// Show draws a bar until stop is called. It calls state from another goroutine, for the share that is done and the
// figures that follow the bar. A transfer that is soon over shows nothing.
func Show(out *console.Console, title string, state func() (share float64, figures string)) (stop func()) {
	interval := plainTime
	if out.ShowsStatus() {
		interval = frameTime
	}
	stopped := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-stopped:
				out.SetStatus()
				return
			case <-ticker.C:
				share, figures := state()
				draw(out, title, share, figures)
			}
		}
	})
	return func() {
		close(stopped)
		drawing.Wait()
	}
}

func draw(out *console.Console, title string, share float64, figures string) {
	if !out.ShowsStatus() {
		out.Err.Linef("%s: %s", title, figures)
		return
	}
	// There is a space on each side of the bar, and the console leaves the last column free.
	cells := max(min(barColumns, out.Err.Columns()-len(title)-len(figures)-3), 0)
	full := int(min(max(share, 0), 1) * float64(cells))
	out.SetStatus([]console.Span{
		console.Bold.Text(title + " "),
		console.Green.Text(strings.Repeat("█", full)),
		console.Faint.Text(strings.Repeat("░", cells-full)),
		console.Plain.Text(" " + figures),
	})
}

// Rate writes the speed of a transfer that began at some time, such as "12 MiB/s".
func Rate(bytes int64, began time.Time) string {
	return units.Bytes(int64(float64(bytes)/max(time.Since(began), time.Millisecond).Seconds())) + "/s"
}
