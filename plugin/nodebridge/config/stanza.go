package config

import (
	"strings"

	"github.com/coredns/caddy/caddyfile"
)

// line is a keyword and its arguments. It is never empty.
type line []caddyfile.Token

func (l line) keyword() string { return l[0].Text }

func (l line) args() []string {
	args := make([]string, 0, len(l)-1)
	for _, token := range l[1:] {
		args = append(args, token.Text)
	}
	return args
}

func (l line) String() string { return strings.Join(append([]string{l.keyword()}, l.args()...), " ") }

// stanza is one use of a directive: its first line, and the lines in its braces.
type stanza struct {
	head   line
	body   []line
	nested line // the first line that opens a block within the braces
}

// stanzas splits the tokens of one directive. Caddy's Dispenser keeps no line numbers for later,
// and reads a brace that ends a line of arguments as an argument.
func stanzas(tokens []caddyfile.Token) (list []stanza) {
	depth, open := 0, false // open: the next token may continue the last line
	for i, token := range tokens {
		open = open && tokens[i-1].File == token.File && tokens[i-1].Line == token.Line
		if len(list) == 0 || depth == 0 && !open && token.Text != "{" {
			list = append(list, stanza{})
		}
		s := &list[len(list)-1]
		switch {
		case s.head == nil:
			s.head, open = line{token}, true
		case token.Text == "{":
			if depth++; depth > 1 && s.nested == nil {
				s.nested = line{token}
			}
			open = false
		case token.Text == "}":
			depth, open = max(depth-1, 0), false
		case depth == 0:
			s.head = append(s.head, token)
		case open:
			s.body[len(s.body)-1] = append(s.body[len(s.body)-1], token)
		default:
			s.body, open = append(s.body, line{token}), true
		}
	}
	return list
}
