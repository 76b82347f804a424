package tenancy

import (
	"fmt"
	"strings"
)

// DidYouMean returns " (did you mean X?)" for the known name nearest to a mistyped one, or nothing.
func DidYouMean(typed string, known []string) string {
	const maxTypedBytes = 100
	if typed == "" || len(typed) > maxTypedBytes {
		return ""
	}
	typed = strings.ToLower(typed)
	best, bestDistance := "", max(2, len(typed)/3)+1
	for _, name := range known {
		distance := editDistance(typed, name)
		if strings.HasSuffix(name, "."+typed) || strings.HasPrefix(name, typed+".") {
			distance = min(distance, 2) // A part of the name was left out.
		}
		if distance < bestDistance {
			best, bestDistance = name, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %s?)", best)
}

// editDistance counts the insertions, deletions and substitutions between two strings.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			substitution := diagonal
			if a[i] != b[j] {
				substitution++
			}
			diagonal = row[j+1]
			row[j+1] = min(substitution, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
