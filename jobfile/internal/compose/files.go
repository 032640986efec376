package compose

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/troupe/troupe/jobfile/internal/foreign"
)

// relative spells a path inside the project without the project's own, so that the converted file can move with it.
func (s *stack) relative(name string) string {
	if inside, ok := strings.CutPrefix(name+"/", s.first.Dir+"/"); ok {
		return strings.TrimSuffix("./"+inside, "/")
	}
	return name
}

func (v *service) files() {
	for _, use := range v.from.Configs {
		v.addFile("configs", "/", types.FileReferenceConfig(use), types.FileObjectConfig(v.Configs[use.Source]))
	}
	for _, use := range v.from.Secrets {
		v.addFile("secrets", "/run/secrets", types.FileReferenceConfig(use), types.FileObjectConfig(v.Project.Secrets[use.Source]))
	}
}

func (v *service) addFile(kind, dir string, use types.FileReferenceConfig, object types.FileObjectConfig) {
	file, at := foreign.File{Mode: "0444"}, v.at(kind, use.Source)
	if use.Mode != nil {
		file.Mode = fmt.Sprintf("%04o", int64(*use.Mode))
	}
	switch {
	case object.TemplateDriver != "" || object.Driver != "":
		v.Refuse(at, "%s has a driver, which is not supported: give its final text", use.Source)
	case bool(object.External):
		file.Secret = cmp.Or(object.Name, use.Source)
		v.AskToStore(foreign.Secret{At: at, Namespace: v.to.Namespace, Name: file.Secret})
	case object.File != "" && !isFile(object.File):
		v.Refuse(at, "%s needs the file %s, which is missing", use.Source, object.File)
	case kind == "secrets":
		file.Secret = use.Source
		secret := foreign.Secret{At: at, Namespace: v.to.Namespace, Name: use.Source, File: object.File, Value: v.content(at, object)}
		if secret.File+secret.Value != "" && !slices.Contains(v.Import.Secrets, secret) {
			v.Import.Secrets = append(v.Import.Secrets, secret)
		}
	case object.File != "":
		file.From = v.relative(object.File)
	default:
		file.Content = new(v.content(at, object))
	}
	v.ignore(kind, map[string]bool{"uid": use.UID != "", "gid": use.GID != ""})
	target := cmp.Or(use.Target, use.Source)
	if !path.IsAbs(target) {
		target = path.Join(dir, target)
	}
	v.to.Files[target] = file
}

// content returns the text of a config or secret that has no file.
func (v *service) content(at foreign.Place, object types.FileObjectConfig) string {
	if object.Environment == "" {
		return object.Content
	}
	value, _ := v.lookup(object.Environment)
	if value == "" {
		v.Refuse(at, "the variable %s has no value: give it one with --var %[1]s=VALUE, or in .env", object.Environment)
	}
	return value
}
