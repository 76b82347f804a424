package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxConfigBytes = 64 << 10

// applyVariables gives each flag that was not typed the value of its TERRACE_* variable.
// A flag that repeats takes its values separated by semicolons.
func applyVariables(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		text := strings.TrimSpace(os.Getenv(variableOf(flag.Name)))
		if flag.Changed || text == "" {
			return
		}
		values := []string{text}
		if _, repeats := flag.Value.(pflag.SliceValue); repeats {
			values = strings.Split(text, ";")
		}
		if setErr := setFlag(flags, flag.Name, values); setErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", variableOf(flag.Name), setErr))
		}
	})
	return err
}

// applyConfigFile gives each flag that is still unset the value of its key in a YAML file.
func applyConfigFile(flags *pflag.FlagSet, path string) error {
	settings, err := readConfigFile(path)
	if err != nil {
		return fmt.Errorf("--config %s: %w", path, err)
	}
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		name := strings.ToLower(strings.ReplaceAll(strings.TrimSpace(key), "_", "-"))
		flag, values := flags.Lookup(name), settings[key]
		switch {
		case flag == nil || name == "config" || name == "help":
			err = errors.New("no such setting: the keys are the flags that `terrace serve --help` lists")
		case seen[name]:
			err = errors.New("is given twice")
		case !flag.Changed:
			err = setFlag(flags, name, values)
		}
		if err != nil {
			return fmt.Errorf("--config %s: key %q: %w", path, key, err)
		}
		seen[name] = true
	}
	return nil
}

func readConfigFile(path string) (map[string]configValues, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxConfigBytes+1), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); len(text) > maxConfigBytes || err == nil && info.Size() > maxConfigBytes {
		return nil, fmt.Errorf("the file is larger than %d KiB", maxConfigBytes>>10)
	}
	parsed, err := parser.ParseBytes(text, 0)
	if err != nil {
		if before, _, found := strings.Cut(string(text), "\u00a0"); found { // Invisible, and common in what is pasted from a page.
			err = fmt.Errorf("line %d has a no-break space, which YAML does not take for a space: %w", strings.Count(before, "\n")+1, err)
		}
		return nil, err
	}
	if len(parsed.Docs) > 1 {
		return nil, errors.New("the file must be one document, with no --- between its keys")
	}
	var settings map[string]configValues
	return settings, yaml.Unmarshal(text, &settings)
}

// configValues is one value or a list of them, each as it was typed: rack 010 is not rack 8.
type configValues []string

func (v *configValues) UnmarshalYAML(node ast.Node) error {
	items := []ast.Node{node}
	if list, isList := node.(*ast.SequenceNode); isList {
		items = list.Values
	}
	for _, item := range items {
		switch item := item.(type) {
		case *ast.NullNode:
		case *ast.LiteralNode:
			*v = append(*v, item.Value.Value)
		case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
			*v = append(*v, item.GetToken().Value)
		default:
			return fmt.Errorf("line %d: write a value or a list of values", item.GetToken().Position.Line)
		}
	}
	return nil
}

func setFlag(flags *pflag.FlagSet, name string, values []string) error {
	if _, repeats := flags.Lookup(name).Value.(pflag.SliceValue); !repeats && len(values) > 1 {
		return errors.New("takes one value, not a list")
	}
	for _, value := range values {
		value = strings.TrimSpace(value)
		if word, known := switchWords[strings.ToLower(value)]; known && flags.Lookup(name).Value.Type() == "bool" {
			value = word
		}
		if err := flags.Set(name, value); err != nil {
			return err
		}
	}
	return nil
}
