package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"
)

// levelled is the factor by which a figure may still grow and yet count as level.
const levelled = 1.15

// Gauge is a figure that must level off under constant work.
type Gauge struct {
	Name, Unit string
	// Slack is an amount of growth that is too small to matter, even for a small figure.
	Slack float64
	// Sawtooth marks a figure that jumps and falls back so seldom that two minutes may miss its peak.
	// It is judged by the floor that it falls back to.
	Sawtooth bool
	Read     func() (float64, error)
}

// DiskGauge is the size of a file, or of those under a folder.
func DiskGauge(name, path string) Gauge {
	return Gauge{Name: name, Unit: "MiB", Slack: 1, Read: func() (float64, error) {
		size, err := DiskUsage(path)
		if err == nil && size == 0 {
			err = fmt.Errorf("there is nothing at %s", path)
		}
		return float64(size) / (1 << 20), err
	}}
}

// Check fails if a figure has grown too much between two times.
func (g Gauge) Check(earlier, later float64) error {
	if later > max(levelled*earlier, earlier+g.Slack) {
		return fmt.Errorf("%s has not levelled off: %.0f %s, and then %.0f", g.Name, earlier, g.Unit, later)
	}
	return nil
}

// judge checks the readings of two stretches of time.
func (g Gauge) judge(earlier, later []float64) error {
	if g.Sawtooth {
		return g.Check(slices.Min(earlier), slices.Min(later))
	}
	return g.Check(slices.Max(earlier), slices.Max(later))
}

// Level repeats a round of work for ten minutes, and reads the gauges after each. It gives their peaks
// in the middle two minutes and in the last two, and fails if one still grows.
func (l *Lab) Level(gauges []Gauge, round func() error) (rows []Row, err error) {
	var fifths [5][][]float64
	length := time.Duration(l.Size(600, 1)) * time.Second
	for fifth := range fifths {
		if fifths[fifth], err = l.watch(gauges, length/time.Duration(len(fifths)), round); err != nil {
			return nil, err
		}
	}
	for i, gauge := range gauges {
		middle, end := fifths[len(fifths)/2][i], fifths[len(fifths)-1][i]
		if !l.Tiny {
			err = errors.Join(err, gauge.judge(middle, end))
		}
		rows = append(rows,
			Row{Name: gauge.Name + "_middle", Unit: gauge.Unit, Troupe: slices.Max(middle)},
			Row{Name: gauge.Name + "_end", Unit: gauge.Unit, Troupe: slices.Max(end)})
	}
	return rows, err
}

// watch repeats a round for some time, and at least once. It gives each gauge's readings.
func (l *Lab) watch(gauges []Gauge, length time.Duration, round func() error) ([][]float64, error) {
	readings := make([][]float64, len(gauges))
	for end, more := time.Now().Add(length), true; more; more = time.Now().Before(end) {
		if err := round(); err != nil {
			return nil, err
		}
		for i, gauge := range gauges {
			figure, err := gauge.Read()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", gauge.Name, err)
			}
			readings[i] = append(readings[i], figure)
		}
	}
	for i, gauge := range gauges {
		l.Logf("  %s: %.1f to %.1f %s", gauge.Name, slices.Min(readings[i]), slices.Max(readings[i]), gauge.Unit)
	}
	return readings, nil
}

// DiskUsage adds up the sizes of the files under a folder, in which they may come and go meanwhile.
func DiskUsage(dir string) (total int64, err error) {
	err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil && info.Mode().IsRegular() {
			total += info.Size()
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return total, err
}
