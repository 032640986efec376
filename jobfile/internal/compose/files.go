package compose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

// relative makes a path inside the project relative to it, so that the converted file can move with the project.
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
		secret := types.FileObjectConfig(v.Project.Secrets[use.Source])
		v.addFile("secrets", "/run/secrets", types.FileReferenceConfig(use), secret)
	}
}

func (v *service) addFile(kind, dir string, use types.FileReferenceConfig, object types.FileObjectConfig) {
	at := v.at(kind, use.Source)
	file := &messages.File{Name: source.Resolve(dir, cmp.Or(use.Target, use.Source)), Mode: new(uint32(0o444))}
	if use.Mode != nil {
		*file.Mode = foreign.Count(uint64(*use.Mode))
	}
	secret := foreign.Secret{At: at, Namespace: v.to.Namespace, Name: use.Source}
	switch {
	case object.TemplateDriver != "" || object.Driver != "":
		v.Refuse(at, "%s has a driver, which is not supported: give its final text", use.Source)
	case bool(object.External):
		secret.Name = cmp.Or(object.Name, use.Source)
		file.Source = &messages.File_Secret{Secret: secret.Name}
		v.AskToStore(secret)
	case object.File != "" && !isFile(object.File):
		v.Refuse(at, "%s needs the file %s, which is missing", use.Source, object.File)
	case kind == "secrets":
		file.Source = &messages.File_Secret{Secret: secret.Name}
		secret.File, secret.Value = object.File, v.content(at, object)
		if secret.File+secret.Value != "" && !slices.Contains(v.Import.Secrets, secret) {
			v.Import.Secrets = append(v.Import.Secrets, secret)
		}
	case object.File != "":
		v.to.FilePaths[file] = v.relative(object.File)
	default:
		file.Source = &messages.File_Content{Content: []byte(v.content(at, object))}
	}
	v.ignore(kind, map[string]bool{"uid": use.UID != "", "gid": use.GID != ""})
	foreign.Put(&v.to.Files, file)
}

// content returns the text of a config or secret that has no file.
func (v *service) content(at source.Position, object types.FileObjectConfig) string {
	if object.Environment == "" {
		return object.Content
	}
	value, _ := v.lookup(object.Environment)
	if value == "" {
		v.Refuse(at, "the variable %s has no value: give it one with --var %[1]s=VALUE, or in .env", object.Environment)
	}
	return value
}
