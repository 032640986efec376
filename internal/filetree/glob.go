package filetree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

// GlobOptions are for a directory that a task wrote.
type GlobOptions struct {
	// Skip hides a path, with all beneath it. It may be nil.
	Skip func(path string) bool
	// Reader, if set, refuses a file that this user may not read, such as a hard link to one of root's.
	Reader *Owner
}

// CheckPattern says what is wrong with a pattern for Glob, if anything is.
func CheckPattern(pattern string) error {
	switch {
	case pattern == "":
		return errors.New("a pattern cannot be empty")
	case path.IsAbs(pattern) || climbs(pattern):
		return fmt.Errorf("the pattern %q leads outside the task's directory", pattern)
	}
	for step := range strings.SplitSeq(pattern, "/") {
		if _, err := path.Match(step, ""); err != nil {
			return fmt.Errorf(`the pattern %q is malformed: write \[ and \\ for those characters themselves`, pattern)
		}
	}
	return nil
}

// Glob finds what matches any of the patterns in a directory, which must stay open until the listing has been stored.
//
// Each step of a pattern is as for path.Match, or is "**", which stands for any number of directories. A directory
// that matches is taken whole. A link that matches is followed, but not out of the root. The search itself passes
// only through a link that a step names exactly.
func Glob(root *os.Root, patterns []string, options GlobOptions) (*Listing, error) {
	listing := &Listing{disk: root, options: options}
	var matches []string
	for _, pattern := range patterns {
		if err := CheckPattern(pattern); err != nil {
			return nil, unfitError{err}
		}
		search := search{listing: listing, steps: patternSteps(pattern)}
		if err := search.visit(".", true, []int{0}); err != nil {
			return nil, err
		}
		if len(search.matches) == 0 {
			listing.Unmatched = append(listing.Unmatched, pattern)
		}
		matches = append(matches, search.matches...)
	}
	if slices.Contains(matches, ".") {
		matches = []string{"."}
	}
	slices.SortFunc(matches, comparePaths)
	last := ""
	for _, match := range matches {
		if match == last || beneath(match, last) {
			continue
		}
		last = match
		if err := listing.addNamed(match, match); err != nil {
			return nil, explainLink(root, match, err)
		}
	}
	return listing, nil
}

// explainLink replaces the error of a link that the root refused to follow.
func explainLink(root disk, name string, err error) error {
	target, notLink := root.Readlink(name)
	if _, broken := root.Stat(name); notLink != nil || broken == nil {
		return err
	}
	return unfit("%q is a link to %q, which is not a relative path to something in the task's directory", name, target)
}

func patternSteps(pattern string) []string {
	steps := strings.Split(strings.ReplaceAll(pattern, "[!", "[^"), "/")
	return slices.DeleteFunc(steps, func(step string) bool { return step == "" || step == "." })
}

// search finds the matches of one pattern. It visits each directory once, with all the steps that may come next.
type search struct {
	listing *Listing
	steps   []string
	matches []string
}

func (s *search) visit(name string, isDir bool, next []int) error {
	for i := 0; isDir && i < len(next); i++ {
		if step := next[i]; step < len(s.steps) && s.steps[step] == "**" && !slices.Contains(next, step+1) {
			next = append(next, step+1)
		}
	}
	switch {
	case len(s.matches) > MaxEntries:
		return tooMany()
	case slices.Contains(next, len(s.steps)):
		s.matches = append(s.matches, name)
		return nil
	case !isDir || len(next) == 0:
		return nil
	case len(name) > MaxPath:
		return unreadable(name[:100]+"...", syscall.ENAMETOOLONG)
	}
	children, err := s.listing.readDir(name, name)
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := s.visitChild(path.Join(name, child.Name()), child, next); err != nil {
			return err
		}
	}
	return nil
}

func (s *search) visitChild(name string, child fs.FileInfo, next []int) error {
	after := s.after(next, child)
	if child.Mode().Type() != fs.ModeSymlink || slices.Contains(after, len(s.steps)) {
		return s.visit(name, child.IsDir(), after)
	}
	// A wildcard could go round a loop of links.
	exact := slices.DeleteFunc(slices.Clone(next), func(step int) bool {
		return s.steps[step] != child.Name() || s.steps[step] == "**"
	})
	if len(exact) == 0 {
		return nil
	}
	target, err := s.listing.disk.Stat(name)
	if err != nil {
		return explainLink(s.listing.disk, name, unreadable(name, err))
	}
	return s.visit(name, target.IsDir(), s.after(exact, child))
}

// after returns the steps that may come next beneath a child of a directory.
func (s *search) after(next []int, child fs.FileInfo) (steps []int) {
	for _, step := range next {
		if s.steps[step] != "**" {
			if matched, _ := path.Match(s.steps[step], child.Name()); !matched {
				continue
			}
			step++
		}
		if !slices.Contains(steps, step) {
			steps = append(steps, step)
		}
	}
	return steps
}
