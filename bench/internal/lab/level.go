package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"
)

// levelled is how much a peak may still grow once it is said to have levelled off.
const levelled = 1.15

// Gauge is a figure that must level off under constant work.
type Gauge struct {
	Name, Unit string
	// Slack is growth that is too little to tell anything, however small the figure.
	Slack float64
	Read  func() (float64, error)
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

// Check fails if a peak has grown too much between two times.
func (g Gauge) Check(earlier, later float64) error {
	if later > max(levelled*earlier, earlier+g.Slack) {
		return fmt.Errorf("%s has not levelled off: %.0f %s, and then %.0f", g.Name, earlier, g.Unit, later)
	}
	return nil
}

// Level repeats a round of work for ten minutes, and reads the gauges after each. It gives their peaks
// in the middle two minutes and in the last two, and fails if one still grows.
func (l *Lab) Level(gauges []Gauge, round func() error) (rows []Row, err error) {
	var fifths [5][]float64
	length := time.Duration(l.Size(600, 1)) * time.Second
	for fifth := range fifths {
		peaks := make([]float64, len(gauges))
		for end := time.Now().Add(length / time.Duration(len(fifths))); time.Now().Before(end); {
			if err := round(); err != nil {
				return nil, err
			}
			for i, gauge := range gauges {
				figure, err := gauge.Read()
				if err != nil {
					return nil, fmt.Errorf("%s: %w", gauge.Name, err)
				}
				peaks[i] = max(peaks[i], figure)
			}
		}
		l.Logf("  peaks: %.1f", peaks)
		fifths[fifth] = peaks
	}
	for i, gauge := range gauges {
		middle, end := fifths[len(fifths)/2][i], fifths[len(fifths)-1][i]
		if !l.Tiny {
			err = errors.Join(err, gauge.Check(middle, end))
		}
		rows = append(rows, Row{Name: gauge.Name + "_middle", Unit: gauge.Unit, Troupe: middle}, Row{Name: gauge.Name + "_end", Unit: gauge.Unit, Troupe: end})
	}
	return rows, err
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
