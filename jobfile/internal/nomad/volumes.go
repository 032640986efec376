package nomad

import (
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

// stagingDir holds the templates of a process until its script copies them into a volume.
const stagingDir = ".templates"

// dockerVolumes reads the volumes of a container's config. It needs the task's files.
func (t *task) dockerVolumes(config block) {
	at := config.position("volumes")
	for _, text := range t.fillAll(at, config.list("volumes")) {
		from, rest, _ := strings.Cut(text, ":")
		target, options, _ := strings.Cut(rest, ":")
		if !path.IsAbs(from) {
			t.mountTemplates(at, from, target)
			continue
		}
		if !slices.Contains([]string{"", "ro", "rw"}, options) {
			t.Warn(at, "%s is mounted without its propagation or SELinux option", from)
		}
		readOnly := slices.Contains(strings.Split(options, ","), "ro")
		t.to.AddMount(&messages.Mount{Source: &messages.Mount_Path{Path: from}, Target: target, ReadOnly: readOnly})
	}
}

// mountTemplates writes the files that are under a path of the task's directory a second time, under the target.
func (t *task) mountTemplates(at source.Position, from, target string) {
	found := false
	for _, name := range t.rendered {
		if inside, ok := strings.CutPrefix(name+"/", path.Join("/", from)+"/"); ok {
			file := proto.CloneOf(foreign.Find(t.to.Files, name))
			file.Name = path.Join(target, inside)
			foreign.Put(&t.to.Files, file)
			found = true
		}
	}
	if !found {
		t.Refuse(at, "the volume %s is neither an absolute path nor a template's destination", from)
	}
}

// volumeMounts makes external volumes of the group's, since they exist before the job does.
func (t *task) volumeMounts() {
	volumes := t.group.all("volume")
	for _, b := range t.all("volume_mount") {
		i := slices.IndexFunc(volumes, func(volume block) bool { return volume.label == b.text("volume") })
		if i < 0 {
			t.Refuse(b.at, "the group has no volume %q", b.text("volume"))
			continue
		}
		volume := volumes[i]
		volume.skip("type", "access_mode", "attachment_mode")
		if volume.flag("per_alloc") {
			t.Refuse(volume.position("per_alloc"), "per_alloc is not supported: write a group for each volume")
		}
		mount := volumeMount(volume.text("source"), t.mountTarget(b))
		mount.External = true
		mount.ReadOnly = slices.Contains([]bool{volume.flag("read_only"), b.flag("read_only")}, true)
		if mount.ReadOnly && !t.isContainer() {
			t.Refuse(b.at, "a process cannot have a volume that is read-only, since nothing would enforce that")
		}
		t.Warn(volume.at, "Troupe does not read Nomad's volumes: tasks wait until a node has the external volume %s, "+
			"and all run on that node", mount.GetVolume())
		t.to.AddMount(mount)
		t.to.Origins["volumes"] = b.at
	}
}

func (t *task) mountTarget(b block) string {
	destination := t.filled(b, "destination")
	if t.isContainer() {
		return path.Join("/", destination)
	}
	target := path.Clean(strings.TrimPrefix(t.outsideChroot(destination), taskDir+"/"))
	if !filepath.IsLocal(target) {
		t.Refuse(b.position("destination"), "a process has no chroot, so nothing can be mounted at %s: "+
			"use a destination such as ${NOMAD_TASK_DIR}/data, and tell the program", destination)
	}
	return target
}

// stickyDisk keeps the two directories that Nomad hands on to the next allocation.
func (t *task) stickyDisk() {
	disk := t.group.one("ephemeral_disk")
	sticky, migrate := disk.flag("sticky"), disk.flag("migrate")
	// A batch job's allocations follow no others.
	if !sticky && !migrate || strings.HasSuffix(t.job.word("type"), "batch") {
		return
	}
	t.Warn(disk.at, "alloc/data and local become volumes, so a slot stays on its node, "+
		"and waits for it if that is down")
	root, owner := "", t.name
	if t.isContainer() {
		root = "/"
	}
	if !t.shared {
		owner = t.to.Name
	}
	t.to.AddMount(volumeMount(messages.AnonymousVolume(t.name, "alloc/data"), root+"alloc/data"))
	t.to.AddMount(volumeMount(messages.AnonymousVolume(owner, "local"), root+"local"))
}

func volumeMount(name, target string) *messages.Mount {
	return &messages.Mount{Source: &messages.Mount_Volume{Volume: name}, Target: target}
}

// shipAs returns the path under which to ship a file. A process cannot be sent a file inside a volume, so its script
// copies the file there.
func (t *task) shipAs(name string) string {
	covers := func(mount *messages.Mount) bool { return strings.HasPrefix(name, mount.Target+"/") }
	if t.isContainer() || !slices.ContainsFunc(t.to.Mounts(), covers) {
		return name
	}
	staged := path.Join(stagingDir, name)
	t.writes = append(t.writes, "mkdir -p "+units.ShellWord(path.Dir(name))+
		" && cp -fp "+units.ShellWord(staged)+" "+units.ShellWord(name)+" || exit")
	return staged
}

// checkVolumePlacement refuses replicas that must be both apart, and beside one external volume.
func (t *task) checkVolumePlacement() {
	external := slices.ContainsFunc(t.to.Mounts(), (*messages.Mount).GetExternal)
	static := slices.ContainsFunc(t.to.Ports, func(port *messages.Port) bool { return port.Number != 0 })
	if external && !t.to.IsJob() && t.to.GetCount() > 1 && (static || len(t.to.Placement.Conflicts) > 0) {
		t.Refuse(t.to.Origins["volumes"], "the tasks of an external volume share a node, which distinct_hosts or a "+
			"static port forbids: make it a system job, or mount a path")
	}
}

var (
	allocDir     = source.Pattern(`\$\{?NOMAD_ALLOC_DIR\b|(^|[^\w./-])/alloc\b`)
	allocSibling = source.Pattern(`\.\./alloc\b`)
	allocLogs    = source.Pattern(`(NOMAD_ALLOC_DIR\}?|/alloc)/logs\b`)
)

// checkAllocDir reports the uses of the group's directory that would not work. A task that is apart is a workload
// beside the main one.
func (t *task) checkAllocDir(apart bool) {
	texts := slices.Concat(t.argv, t.writes, slices.Collect(maps.Values(t.pairs("env"))))
	for _, file := range t.to.Files {
		texts = append(texts, string(file.GetContent()))
	}
	text := strings.ReplaceAll(strings.Join(texts, "\n"), taskDir, " ")
	sticky := slices.ContainsFunc(t.to.Mounts(), func(mount *messages.Mount) bool {
		return strings.TrimPrefix(mount.Target, "/") == "alloc/data"
	})
	switch {
	case !t.isContainer() && allocSibling().MatchString(text):
		t.Refuse(t.at, "%s names ../alloc, which is elsewhere here: write ${NOMAD_ALLOC_DIR}", t.label)
	case apart && !sticky && allocDir().MatchString(text):
		t.Refuse(t.at, "%s uses the alloc directory, which it would not share with the group's main task: "+
			"use alloc/data with a sticky ephemeral_disk, or mount a path in both", t.label)
	case allocLogs().MatchString(text):
		t.Warn(t.at, "alloc/logs does not have the output of tasks: `troupe logs` does")
	}
}
