package corefile

import (
	"slices"
	"strings"
)

// splice returns the file's text with one span replaced.
func (f *file) splice(start, end int, with string) string {
	return f.text[:start] + with + f.text[end:]
}

func (f *file) newline() string {
	if strings.Contains(f.text, "\r\n") {
		return "\r\n"
	}
	return "\n"
}

func (f *file) lineStart(at int) int { return strings.LastIndexByte(f.text[:at], '\n') + 1 }

// lineEnd returns where the line's own text ends.
func (f *file) lineEnd(at int) int {
	rest, _, _ := strings.Cut(f.text[at:], "\n")
	return at + len(strings.TrimSuffix(rest, "\r"))
}

func (f *file) indent(s *statement) string {
	line := f.text[f.lineStart(s.start()):]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// bodyIndent returns the indentation for a line in the block of s, a directive.
func (f *file) bodyIndent(s *statement) string {
	outer := f.indent(s)
	switch {
	case len(s.body) > 0 && s.body[0].line() > s.line():
		return f.indent(s.body[0])
	case outer == "":
		return "    "
	}
	return outer + outer
}

// block returns the text of a nodebridge directive that takes the place of s.
func (f *file) block(s *statement, lines []string) string {
	var b strings.Builder
	b.WriteString(directive + " {" + f.newline())
	for _, line := range lines {
		b.WriteString(f.bodyIndent(s) + line + f.newline())
	}
	return b.String() + f.indent(s) + "}"
}

// addLine returns the text with a last line added to the block of s, a nodebridge directive.
func (f *file) addLine(s *statement, line string) string {
	if s.close == nil {
		return f.splice(s.start(), s.end(), f.block(s, []string{line}))
	}
	line = f.bodyIndent(s) + line + f.newline()
	if start := f.lineStart(s.close.start); strings.TrimSpace(f.text[start:s.close.start]) == "" {
		return f.splice(start, start, line)
	}
	return f.splice(s.close.start, s.close.start, f.newline()+line+f.indent(s))
}

// remove returns the text without a span, and without its line if nothing else is on it.
func (f *file) remove(start, end int) string {
	before := strings.TrimRight(f.text[:start], " \t")
	if eol := f.lineEnd(end); strings.TrimSpace(f.text[end:eol]) == "" && strings.HasSuffix(before, "\n") {
		return strings.TrimSuffix(before[:len(before)-1], "\r") + f.text[eol:]
	}
	if strings.HasSuffix(before, "\n") {
		return f.text[:start] + strings.TrimLeft(f.text[end:], " \t")
	}
	return before + f.text[end:]
}

// eachBlock applies edit to every server block that pick chooses, until edit returns the text unchanged.
// Each edit moves the places after it, so the text is parsed again.
func eachBlock(text string, pick func(f *file, block *statement) bool, edit func(f *file, block *statement) (string, error)) (string, error) {
	for i := 0; ; {
		f, err := parse(text)
		if err != nil || i == len(f.top.body) {
			return text, err
		}
		if block := f.top.body[i]; !isSnippet(block) && pick(f, block) {
			if text, err = edit(f, block); err != nil {
				return "", err
			}
		}
		if text == f.text {
			i++
		}
	}
}

func isSnippet(block *statement) bool { return strings.HasPrefix(block.name(), "(") }

// servesRoot reports whether a server block takes the names that no other block does.
func servesRoot(block *statement) bool {
	return block.close != nil && slices.ContainsFunc(block.words, func(key token) bool {
		zone := strings.TrimSuffix(key.text, ",")
		if _, rest, found := strings.Cut(zone, "://"); found {
			zone = rest
		}
		zone, _, _ = strings.Cut(zone, ":")
		return zone == "." || zone == ""
	})
}

// servesCluster picks the blocks that get nodebridge for its names.
func servesCluster(_ *file, block *statement) bool {
	return !isSnippet(block) && block.has("kubernetes")
}

// servesOutside picks the blocks whose forwarding nodebridge takes over: the cluster's own block for ".",
// or else, where the cluster zone has a block to itself, any block for ".".
func servesOutside(f *file, block *statement) bool {
	both := func(b *statement) bool { return servesCluster(f, b) && servesRoot(b) }
	return both(block) || servesRoot(block) && !slices.ContainsFunc(f.top.body, both)
}
