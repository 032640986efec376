package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	markdownLink    = regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	fencedText      = regexp.MustCompile("(?s)```.*?```")
	notInAnchors    = regexp.MustCompile(`[^\w -]`)
	declaresWork    = regexp.MustCompile(`(?m)^(services|jobs):`)
)

// manual returns the text of each page, by its path.
func (w *world) manual() map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		paths, err := filepath.Glob(filepath.Join(repository, pattern))
		w.must(err)
		if len(paths) == 0 {
			w.t.Fatalf("no page matches %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			w.must(err)
			pages[path] = string(text)
		}
	}
	return pages
}

// anchors returns the names that GitHub gives a page's headings.
func anchors(page string) (names []string) {
	for _, heading := range markdownHeading.FindAllStringSubmatch(fencedText.ReplaceAllString(page, ""), -1) {
		names = append(names,
			strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := newWorld(t).manual()
	for path, page := range pages {
		for _, link := range markdownLink.FindAllStringSubmatch(fencedText.ReplaceAllString(page, ""), -1) {
			if strings.Contains(link[1], "://") {
				continue
			}
			target, anchor := path, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to what is not there: %v", path, err)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s links to #%s, which is no heading of %s", path, anchor, target)
			}
		}
		name := filepath.Base(path)
		if name != "README.md" && !strings.Contains(pages[filepath.Join(repository, "README.md")], name+")") {
			t.Errorf("the README does not link to %s", path)
		}
	}
}

func TestTheManualsJobFilesAreValid(t *testing.T) {
	w := newWorld(t)
	w.write("web.conf", "")
	w.write("files.txt", "files.txt")
	w.write("sum.sh", "")
	files := 0
	for path, page := range w.manual() {
		for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
			if block[1] == "yaml" && declaresWork.MatchString(block[3]) {
				name := filepath.Base(path) + ".yaml"
				w.write(name, block[3])
				w.run(0, "validate", "--strict", "--format", "troupe", name)
				files++
			}
		}
	}
	if files == 0 {
		t.Error("no job file was found")
	}
}
