package jobfile

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// maxShippedBytes is the most that a spec can be, files and all.
const maxShippedBytes = 512 << 10

// readEnv takes text, and references to secrets.
func readEnv(f field, template *messages.TaskTemplate) error {
	entries, err := f.entries("{NAME: value}")
	if err != nil {
		return err
	}
	for _, e := range entries {
		if err := f.checkSpaced(e); err != nil {
			return err
		}
		values, variable, value := &template.Env, f.child(e), ""
		if _, secret := variable.get("secret"); secret {
			values, err = &template.SecretEnv, schema{keys: keys{"secret": into(&value, field.name)}}.read(variable)
		} else {
			value, err = variable.verbatim()
		}
		if err != nil {
			return err
		}
		if *values == nil {
			*values = map[string]string{}
		}
		(*values)[e.key] = value
	}
	return nil
}

func readFiles(f field, from source) (files []*messages.File, err error) {
	entries, err := f.entries("{web.conf: {from: ./web.conf}}")
	for _, e := range entries {
		file := &messages.File{Name: e.key}
		if err := readFile(f.child(e), file, from); err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, err
}

func readFile(f field, file *messages.File, from source) error {
	only := func(read func(field) error) func(field) error {
		return func(f field) error {
			if file.Source != nil {
				return f.errorf("a file has only one of from, content and secret")
			}
			return read(f)
		}
	}
	return schema{example: "{from: ./web.conf}", keys: keys{
		"from": only(func(f field) error {
			content, err := readShipped(f, from)
			file.Source = &messages.File_Content{Content: content}
			return err
		}),
		"content": only(func(f field) error {
			text, err := f.verbatim()
			file.Source = &messages.File_Content{Content: []byte(text)}
			return err
		}),
		"secret": only(func(f field) error {
			name, err := f.name()
			file.Source = &messages.File_Secret{Secret: name}
			return err
		}),
		"mode": into(&file.Mode, readMode),
	}}.read(f)
}

// readShipped returns a file's bytes as they are.
func readShipped(f field, from source) ([]byte, error) {
	path, err := f.path()
	if err != nil {
		return nil, err
	}
	if path == "" || path == stdinPath {
		return nil, f.errorf("needs the name of a file, as in {from: ./web.conf}")
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(from.base, path)
	}
	content, err := readBytes(path, nil, maxShippedBytes+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	switch {
	case err != nil:
		return nil, f.errorf("%s cannot be read: %v", quote(path), err)
	case len(content) > maxShippedBytes:
		return nil, f.errorf("%s is larger than the %d KiB that a spec can carry: have a pre_start hook fetch it", quote(path), maxShippedBytes>>10)
	}
	return content, nil
}

// readMode takes octal, as chmod does, with or without a prefix.
func readMode(f field) (*uint32, error) {
	bits, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(f.node.text), "0o"), 8, 9)
	if err != nil || f.node.kind != yaml.ScalarNode {
		return nil, f.want("permissions in octal, such as 0644")
	}
	mode := uint32(bits)
	return &mode, nil
}

func (s spelling) addFiles(t *messages.TaskTemplate) {
	for name, secret := range t.GetSecretEnv() {
		s["env."+name] = "{secret: " + spellText(secret) + "}"
	}
	for _, file := range t.GetFiles() {
		source := spellContent(file.GetContent())
		if file.GetSecret() != "" {
			source = "secret: " + spellText(file.GetSecret())
		}
		s["files."+file.Name] = fmt.Sprintf("{%s, mode: %04o}", source, file.Permissions())
	}
	if changes := t.GetSecretChanges(); changes > 0 {
		// No key sets this one. It differs after a rollback of the update that a secret began.
		s["(changes of secrets)"] = fmt.Sprint(changes)
	}
}

// spellContent sums up what is too long for a line.
func spellContent(content []byte) string {
	const shown = 60
	if len(content) <= shown && utf8.Valid(content) {
		return "content: " + spellText(string(content))
	}
	sum := sha256.Sum256(content)
	return fmt.Sprintf("%s, sha256 %x", units.Bytes(int64(len(content))), sum[:6])
}
