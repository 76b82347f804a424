package schema

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

var errTooLargeInAll = fmt.Errorf("the schema and its references have more than %d bytes together", maxTotalBytes)

// Reference gives a name, as the schema's text uses it, to a version of a subject.
type Reference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int32  `json:"version"`
}

// Resolver returns what a version of a subject holds. [Parse] wraps its error.
type Resolver func(subject string, version int32) (Source, error)

// imported is a reference with its text.
type imported struct {
	Reference
	text string
}

func (i imported) wrap(err error) error { return fmt.Errorf("the reference %q: %w", i.Name, err) }

// gather returns all that a schema refers to, each after its own references. Where two have one
// name, the first that is met counts.
func gather(source Source, resolve Resolver) (imports []imported, bytes int, err error) {
	met := map[string]bool{}
	var follow func([]Reference) error
	follow = func(references []Reference) error {
		if len(references) > MaxReferences {
			return fmt.Errorf("the schema has %d references, and the limit is %d", len(references), MaxReferences)
		}
		for _, reference := range references {
			if met[reference.Name] {
				continue
			}
			if met[reference.Name] = true; len(met) > MaxReferences {
				return fmt.Errorf("the schema refers to more than %d others, directly or not", MaxReferences)
			}
			found, err := fetch(reference, source.Type, resolve)
			if err != nil {
				return fmt.Errorf("the reference %q: %w", clip(reference.Name, maxErrorBytes), err)
			}
			if bytes += len(found.Text); bytes > maxTotalBytes {
				return errTooLargeInAll
			}
			if err := follow(found.References); err != nil {
				return err
			}
			imports = append(imports, imported{reference, found.Text})
		}
		return nil
	}
	err = follow(source.References)
	return imports, bytes, err
}

func fetch(reference Reference, want Type, resolve Resolver) (Source, error) {
	switch {
	case reference.Name == "" || reference.Subject == "":
		return Source{}, errors.New("it needs a name and a subject")
	case len(reference.Name) > maxNameBytes:
		return Source{}, fmt.Errorf("its name has more than %d bytes", maxNameBytes)
	case resolve == nil:
		return Source{}, errors.New("there is no registry to find it in")
	}
	found, err := resolve(reference.Subject, reference.Version)
	if err != nil {
		return found, err
	}
	if found.Type != want {
		return found, fmt.Errorf("it is %s, and the schema is %s", found.Type, want)
	}
	found.Text, err = cleanText(found.Text)
	return found, err
}

func cleanText(text string) (string, error) {
	switch text = strings.TrimPrefix(text, "\uFEFF"); {
	case len(text) > MaxBytes:
		return "", fmt.Errorf("the schema has %d bytes, and the limit is %d: move types into references", len(text), MaxBytes)
	case strings.TrimSpace(text) == "":
		return "", errors.New("the schema is empty")
	case !utf8.ValidString(text):
		return "", errors.New("the schema is not UTF-8")
	}
	return text, nil
}
