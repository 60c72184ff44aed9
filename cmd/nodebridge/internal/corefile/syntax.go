// Package corefile edits a Corefile in place: what it does not change stays byte for byte.
package corefile

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const byteOrderMark = "\ufeff"

// token is a word or a comment, and its place. CoreDNS's own lexer keeps neither comments nor places.
type token struct {
	text       string
	start, end int
	line       int
}

// statement is a line of words, and the block in braces that follows it, if any.
type statement struct {
	words []token
	body  []*statement
	close *token
}

func (s *statement) name() string { return s.words[0].text }
func (s *statement) start() int   { return s.words[0].start }
func (s *statement) line() int    { return s.words[0].line }

func (s *statement) end() int {
	if s.close != nil {
		return s.close.end
	}
	return s.words[len(s.words)-1].end
}

func (s *statement) args() (args []string) {
	for _, word := range s.words[1:] {
		args = append(args, word.text)
	}
	return args
}

// find returns the statements of s's block that have this name.
func (s *statement) find(name string) []*statement {
	return slices.DeleteFunc(slices.Clone(s.body), func(c *statement) bool { return c.name() != name })
}

func (s *statement) has(name string) bool { return len(s.find(name)) > 0 }

// file is a parsed Corefile. The statements of top are its server blocks, snippets and imports.
type file struct {
	text     string
	top      statement
	comments []token
}

func parse(text string) (*file, error) {
	words, comments := lex(text)
	f := &file{text: text, comments: comments}
	open := []*statement{&f.top}
	for i, word := range words {
		block := open[len(open)-1]
		var last *statement
		if n := len(block.body); n > 0 && block.body[n-1].close == nil {
			last = block.body[n-1]
		}
		switch {
		case word.text == "{" && last != nil:
			open = append(open, last)
		case word.text == "}" && len(open) > 1:
			block.close, open = &word, open[:len(open)-1]
		case word.text == "{" || word.text == "}":
			return nil, fmt.Errorf("line %d: %q belongs to no block; delete it, or add its partner", word.line, word.text)
		case last != nil && continues(text, words[i-1], word, len(open) == 1):
			last.words = append(last.words, word)
		default:
			block.body = append(block.body, &statement{words: []token{word}})
		}
	}
	if s := open[len(open)-1]; len(open) > 1 {
		return nil, fmt.Errorf("line %d: the block of %q is never closed; add a \"}\"", s.line(), s.name())
	}
	return f, nil
}

// continues reports whether word belongs to the statement of the word before it.
// A comma carries a server block's list of zones over to the next line.
func continues(text string, before, word token, top bool) bool {
	return !strings.Contains(text[before.end:word.start], "\n") || top && strings.HasSuffix(before.text, ",")
}

// lex splits text as CoreDNS does.
func lex(text string) (words, comments []token) {
	line := 1
	for at := len(text) - len(strings.TrimPrefix(text, byteOrderMark)); ; {
		rest := strings.TrimLeftFunc(text[at:], unicode.IsSpace)
		if rest == "" {
			return words, comments
		}
		t := token{start: len(text) - len(rest)}
		line += strings.Count(text[at:t.start], "\n")
		t.line = line

		var raw string
		switch rest[0] {
		case '#':
			raw, _, _ = strings.Cut(rest, "\n")
			raw = strings.TrimRight(raw, "\r")
			t.text = raw
		case '"':
			raw = quoted(rest)
			t.text = strings.ReplaceAll(strings.TrimSuffix(raw[1:], `"`), `\"`, `"`)
		default:
			if raw = rest; strings.ContainsFunc(rest, unicode.IsSpace) {
				raw = rest[:strings.IndexFunc(rest, unicode.IsSpace)]
			}
			t.text, _, _ = strings.Cut(raw, "#") // within a word, # hides only the rest of that word
		}
		t.end = t.start + len(raw)
		at, line = t.end, line+strings.Count(raw, "\n")
		if rest[0] == '#' {
			comments = append(comments, t)
		} else {
			words = append(words, t)
		}
	}
}

// quoted returns the string in quotes that text starts with.
func quoted(text string) string {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return text[:i+1]
		}
	}
	return text
}
