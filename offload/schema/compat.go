package schema

import (
	"fmt"
	"slices"
)

const (
	maxReasons = 10
	// maxCompareSteps bounds a comparison, which may pair each type of one schema with each of another.
	maxCompareSteps = 1_000_000
	// maxCompareDepth bounds its stack, since named types chain further than a text nests.
	maxCompareDepth = 2000
)

var tooHardToCompare = fmt.Sprintf("the schemas cannot be compared within %d steps and %d levels: simplify them, or set the compatibility to NONE",
	maxCompareSteps, maxCompareDepth)

// reasons are why a reader cannot read what a writer wrote.
type reasons []string

func (r *reasons) addf(where, format string, args ...any) {
	if len(*r) < maxReasons {
		r.add(clip(where, maxErrorBytes/2) + ": " + clip(fmt.Sprintf(format, args...), maxErrorBytes/2))
	}
}

func (r *reasons) add(more ...string) {
	for _, reason := range more {
		if len(*r) < maxReasons && !slices.Contains(*r, reason) {
			*r = append(*r, reason)
		}
	}
}

// effort is what a comparison has used. Once it is spent, it stays so.
type effort struct{ steps, depth int }

func (e *effort) spend(steps int) (ok bool) {
	if e.steps += steps; e.depth > maxCompareDepth {
		e.steps += maxCompareSteps
	}
	return e.steps <= maxCompareSteps
}

// verdict never calls schemas compatible that were not compared to the end.
func (e *effort) verdict(found reasons) []string {
	if !e.spend(0) {
		return []string{tooHardToCompare}
	}
	return found
}
