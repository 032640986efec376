package keys

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

// maxSpecBytes is the most that a spec can be, with its files.
const maxSpecBytes = 512 << 10

func (s *Service) file() kind[*messages.File] {
	return record("{from: ./web.conf}", s.fileKeys).inline().
		exclusive("a file has only one of from, content and secret", "from", "content", "secret").
		then(s.completeFile)
}

func (s *Service) fileKeys(file *messages.File) []descriptor {
	return []descriptor{
		computed("content", file.GetContent(), func(b []byte) { file.Source = &messages.File_Content{Content: b} },
			fileContent, "The file's text."),
		// completeFile reads the file that this names.
		computed("from", s.FilePaths[file], func(string) {}, filePath,
			"A file to ship with the spec, relative to the job file."),
		computed("secret", file.GetSecret(), func(name string) { file.Source = &messages.File_Secret{Secret: name} },
			identifier, "The secret whose value the file has."),
		key("mode", &file.Mode, optional(fileMode), "Permissions in octal. Default: `0644`, or `0600` for a secret."),
	}
}

func (s *Service) completeFile(f tree.Field, file *messages.File) error {
	file.Name = f.Name
	for _, from := range f.Select("from") {
		if from.Text == "" || from.Text == source.Stdin {
			return from.Errorf("needs the name of a file, as in {from: ./web.conf}")
		}
		path := source.Resolve(s.origin.Base, from.Text)
		content, err := source.ReadBytes(path, nil, maxSpecBytes+1)
		switch {
		case err != nil:
			return from.Errorf("%s cannot be read: %v", units.Quote(path), source.Cause(err))
		case len(content) > maxSpecBytes:
			return from.Errorf("%s is larger than the %d KiB that a spec can carry: have a pre_start hook fetch it",
				units.Quote(path), maxSpecBytes>>10)
		}
		file.Source = &messages.File_Content{Content: content}
	}
	return nil
}

var fileContent = kind[[]byte]{read: readBytes, write: writeContent, schema: verbatim.schema}

func readBytes(f tree.Field) ([]byte, error) {
	text, err := f.Verbatim()
	return []byte(text), err
}

// writeContent gives a plan the size and hash of what is too long for a line.
func writeContent(content []byte, as form) any {
	const shown = 60
	if as == forFile || len(content) <= shown && utf8.Valid(content) {
		return string(content)
	}
	sum := sha256.Sum256(content)
	return summary(fmt.Sprintf("%s, sha256 %x", units.Bytes(int64(len(content))), sum[:6]))
}

// fileMode is octal, as for chmod, with or without a prefix.
var fileMode = kind[uint32]{
	read: func(f tree.Field) (uint32, error) {
		bits, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(f.Text), "0o"), 8, 9)
		if err != nil {
			return 0, f.Want("permissions in octal, such as 0644")
		}
		return uint32(bits), nil
	},
	write:  func(mode uint32, _ form) any { return literal(fmt.Sprintf("%04o", mode)) },
	schema: pattern(`(0o)?[0-7]+`, "integer").self,
}

// secret is {secret: NAME}.
var secret = record("", func(name *string) []descriptor {
	return []descriptor{key("secret", name, identifier, "The name of a secret, from `troupe secret set`.").required()}
}).inline()

// registryAuth quotes no value in its complaints, since one may be a password.
var registryAuth = kind[string]{
	read: func(f tree.Field) (string, error) {
		given := f.Select("secret")
		if len(given) != 1 || len(f.Entries) != 1 {
			return "", f.Errorf("must be {secret: NAME}, where `troupe secret set NAME` has stored USER:PASSWORD")
		}
		return nonEmpty("the name of a secret").read(given[0])
	},
	write:  func(name string, as form) any { return secret.write(&name, as) },
	schema: secret.schema,
}

// variable is a value in env. It is the name of a secret if that is not nil, and otherwise text.
type variable struct {
	text   string
	secret *string
}

var textOrSecret = kind[variable]{
	read: func(f tree.Field) (v variable, err error) {
		if len(f.Select("secret")) > 0 {
			v.secret, err = secret.read(f)
		} else {
			v.text, err = f.Verbatim()
		}
		return v, err
	},
	write: func(v variable, as form) any {
		if v.secret != nil {
			return secret.write(v.secret, as)
		}
		return v.text
	},
	schema: func() shape { return either(verbatim.schema(), secret.schema()) },
}

func environmentOf(t *messages.TaskTemplate) map[string]variable {
	env := map[string]variable{}
	for name, text := range t.Env {
		env[name] = variable{text: text}
	}
	for name, secretName := range t.SecretEnv {
		env[name] = variable{secret: &secretName}
	}
	return env
}

func (s *Service) setEnvironment(env map[string]variable) {
	t := s.Spec.Template
	t.Env, t.SecretEnv = map[string]string{}, map[string]string{}
	for name, v := range env {
		if v.secret != nil {
			t.SecretEnv[name] = *v.secret
		} else {
			t.Env[name] = v.text
		}
	}
}
