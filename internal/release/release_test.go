package release

import (
	"runtime/debug"
	"testing"
)

func TestVersionOfEachWayToBuild(t *testing.T) {
	for _, c := range []struct{ recorded, revision, version, commit string }{
		{"v1.2.3", "abc", "v1.2.3", "abc"},
		{"v1.2.3+dirty", "abc", "v1.2.3+dirty", "abc"},
		{"v1.2.4-0.20270102030405-0123456789ab", "", "v1.2.4-0.20270102030405-0123456789ab", "0123456789ab"},
		{"v0.0.0-20270102030405-0123456789ab+dirty", "abc", Next + "-dev.20270102030405-0123456789ab+dirty", "abc"},
		{"(devel)", "", Next + "-dev", ""},
		{"", "", Next + "-dev", ""},
	} {
		info := &debug.BuildInfo{Main: debug.Module{Version: c.recorded}}
		if c.revision != "" {
			info.Settings = []debug.BuildSetting{{Key: "vcs.revision", Value: c.revision}}
		}
		if got := describe(info); got.Version != c.version || got.Commit != c.commit {
			t.Errorf("%q: got %+v, want %s of %q", c.recorded, got, c.version, c.commit)
		}
	}
}
