package tenancy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	autoText = "auto"
	noneText = "none"
	// maxValueBytes bounds one policy or topic config as typed.
	maxValueBytes = 4096
)

// value is a parsed policy. Its text is canonical, and is what gets stored and shown.
type value struct {
	text   string
	number int64 // Bytes, nanoseconds, a count, or 1 for on.
}

// kind is the type of a policy: what it accepts, in code and in words.
type kind struct {
	accepts string
	parse   func(text string) (value, error)
}

func numberKind(noun string, parse func(string) (int64, error), format func(int64) string, least, most int64) kind {
	accepts := fmt.Sprintf("%s from %s to %s", noun, format(least), format(most))
	if most == Unlimited {
		accepts = fmt.Sprintf("%s of %s or more, or unlimited", noun, format(least))
	}
	return kind{accepts, func(text string) (value, error) {
		number, err := parse(text)
		if err != nil {
			return value{}, err
		}
		if number < least || number > most {
			return value{}, errors.New("it takes " + accepts)
		}
		return value{format(number), number}, nil
	}}
}

func sizeKind(least, most int64) kind {
	return numberKind("a size", ParseSize, formatSize, least, most)
}

func countKind(least, most int64) kind {
	return numberKind("a number", parseCount, formatCount, least, most)
}

func timeKind(least, most time.Duration) kind {
	parse := func(text string) (int64, error) {
		d, err := ParseTime(text)
		return int64(d), err
	}
	format := func(n int64) string { return formatTime(time.Duration(n)) }
	return numberKind("a time", parse, format, int64(least), int64(most))
}

// copiesKind is a count of replicas, with zero for auto.
func copiesKind() kind {
	accepts := fmt.Sprintf("auto, or a number from 1 to %d", MaxReplicas)
	return kind{accepts, func(text string) (value, error) {
		if strings.EqualFold(text, autoText) {
			return value{text: autoText}, nil
		}
		copies, err := strconv.ParseInt(text, 10, 64)
		if err != nil || copies < 1 || copies > MaxReplicas {
			return value{}, errors.New("it takes " + accepts)
		}
		return value{formatCount(copies), copies}, nil
	}}
}

func switchKind() kind {
	return kind{"on or off", func(text string) (value, error) {
		switch strings.ToLower(text) {
		case "on", "true", "yes":
			return value{"on", 1}, nil
		case "off", "false", "no":
			return value{"off", 0}, nil
		}
		return value{}, errors.New("it takes on or off")
	}}
}

// wordKind takes one of some words, in any letter case. Its number is the word's index.
func wordKind(words []string) kind {
	last := len(words) - 1
	accepts := strings.Join(words[:last], ", ") + " or " + words[last]
	return kind{accepts, func(text string) (value, error) {
		i := slices.Index(words, strings.ToLower(text))
		if i < 0 {
			return value{}, errors.New("it takes " + accepts)
		}
		return value{words[i], int64(i)}, nil
	}}
}

func orAuto(k kind) kind {
	return kind{"auto, " + k.accepts, func(text string) (value, error) {
		if strings.EqualFold(text, autoText) {
			return value{autoText, Auto}, nil
		}
		return k.parse(text)
	}}
}

// storesKind is a list of stores' names. Whether they exist is checked when the policy is set.
func storesKind(accepts string, most int) kind {
	return kind{accepts, func(text string) (value, error) {
		if strings.EqualFold(text, noneText) {
			return value{text: noneText}, nil
		}
		names := splitList(text)
		slices.Sort(names)
		names = slices.Compact(names)
		if len(names) == 0 || len(names) > most || names[0] == "" || slices.Contains(names, noneText) {
			return value{}, errors.New("it takes " + accepts)
		}
		return value{text: strings.Join(names, ",")}, nil
	}}
}

// storageClassKind leaves out the classes whose objects cannot be read at once.
func storageClassKind() kind {
	classes := []string{"STANDARD", "STANDARD_IA", "ONEZONE_IA", "INTELLIGENT_TIERING", "GLACIER_IR", "REDUCED_REDUNDANCY"}
	accepts := strings.Join(classes, ", ") + " or none"
	return kind{accepts, func(text string) (value, error) {
		if strings.EqualFold(text, noneText) {
			return value{text: noneText}, nil
		}
		if text = strings.ToUpper(text); !slices.Contains(classes, text) {
			return value{}, errors.New("it takes " + accepts)
		}
		return value{text: text}, nil
	}}
}

func storeNames(text string) []string {
	if text == noneText {
		return nil
	}
	return splitList(text)
}

// splitList splits at commas as Kafka does: blank text is the empty list.
func splitList(text string) []string {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	items := strings.Split(text, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return items
}
