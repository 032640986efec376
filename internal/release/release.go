// Package release says which version a program is.
package release

import (
	"cmp"
	"regexp"
	"runtime/debug"
	"strings"
)

// Next is the release that this source leads to, or is.
const Next = "v0.1.0"

// pseudoVersion matches the end of what Go records for a commit that has no tag.
var pseudoVersion = regexp.MustCompile(`[-.][0-9]{14}-([0-9a-f]{12})(\+dirty)?$`)

// Source is what a program was built from. Commit is empty if Go recorded none.
type Source struct{ Version, Commit string }

// Running describes the running program.
func Running() Source {
	info, _ := debug.ReadBuildInfo()
	return describe(cmp.Or(info, &debug.BuildInfo{}))
}

func describe(info *debug.BuildInfo) Source {
	source := Source{Version: info.Main.Version}
	// A module that was downloaded has no other record of its commit.
	if match := pseudoVersion.FindStringSubmatch(source.Version); match != nil {
		source.Commit = match[1]
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			source.Commit = setting.Value
		}
	}
	// Go knows of no release where the checkout has no tags, and of nothing at all with -buildvcs=false.
	if commit, untagged := strings.CutPrefix(source.Version, "v0.0.0-"); untagged {
		source.Version = Next + "-dev." + commit
	} else if !strings.HasPrefix(source.Version, "v") {
		source.Version = Next + "-dev"
	}
	return source
}
