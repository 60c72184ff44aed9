// Package terminal makes text from the cluster fit for the user's terminal.
package terminal

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Safe spells out every character that is not printable, but for tabs and line ends.
func Safe(text string) string {
	var b strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

// List writes a few items, and the number of the rest.
func List[T any](items []T) string {
	const most = 4
	var words []string
	for _, item := range items[:min(len(items), most)] {
		words = append(words, fmt.Sprint(item))
	}
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), len(items)-most)
	}
	return strings.Join(words, ", ")
}
