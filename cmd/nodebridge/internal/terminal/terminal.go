// Package terminal keeps text from the cluster from acting on the user's terminal.
package terminal

import (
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
