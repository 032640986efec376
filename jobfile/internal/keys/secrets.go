package keys

import (
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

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
